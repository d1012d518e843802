"""The image formats: equivalent files give equal records, and errors name their file and line."""

import io
import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from uav_detr.datasets.catalog import read_dataset, scan_dataset
from uav_detr.datasets.readers import _text
from uav_detr.errors import UserError

VOC = """<?xml version="1.0"?>
<annotation><size><width>100.0</width><height>50</height></size>
<object><name> {} </name><bndbox><xmin>10</xmin><ymin>5</ymin><xmax>30.5</xmax><ymax>25</ymax></bndbox></object>
<object><name>Car</name><bndbox><ymax>40</ymax><xmax>60</xmax><ymin>0</ymin><xmin>0</xmin></bndbox></object>
</annotation>
"""
COCO = {
    "images": [{"id": 0, "file_name": "a.PNG", "width": 100, "height": 50}],
    "categories": [{"id": 9, "name": "car"}, {"id": 0, "name": "van"}],
    "annotations": [
        {"id": 0, "image_id": 0, "category_id": 0, "bbox": [10, 5, 20.5, 20]},
        {"id": 1, "image_id": "0", "category_id": 9.0, "bbox": [0, 0, 60, 40]},
    ],
}
SAMPLES = {
    "visdrone": {"val/annotations/a.txt": "10,5,20.5,20,1,5,0,0\n0,0,60,40,1,4,0,0\n"},
    "dota": {
        "val/labelTxt/a.txt": "imagesource:GF\ngsd:null\n10 9 25 5 30.5 20 12 25 van 0\n0 0 60 0 60 40 0 40 car\n"
    },
    "voc": {"val/xml/a.xml": VOC.format("van")},
    "coco": {"val/a.json": json.dumps(COCO, indent=1)},
    "yolo": {
        "val/labels/a.txt": "0 0.2025 0.3 0.205 0.4\n1 0 0 0.6 0 0.6 0.8 0.1 0.7\n",
        "data.yaml": "val: val/images\nnames: [van, car]\n",
    },
}
FILE_VARIANTS = {
    "clean": lambda name, text: (name, text),
    "windows": lambda name, text: (name, "\ufeff" + text.replace("\n", "\r\n")),
    "old mac": lambda name, text: (name, text.replace("\n", "\r")),
    "blank lines": lambda name, text: (name, "\n" + text.replace("\n", " \n\n")),
    "no last newline": lambda name, text: (name, text.rstrip()),
    "trailing commas": lambda name, text: (name, text.replace("\n", ",\n") if name.endswith("txt") else text),
    "upper-case suffix": lambda name, text: (name[:-3] + name[-3:].upper(), text),
}


def read_sample(write_files, files, **options):
    return read_dataset(write_files({"val/images/a.PNG": None, **files}), **options)


def read_with_image(write_files, files):
    return read_dataset(write_files({"val/images/a.jpg": None, **files}))


EMPTY_COCO = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": "uav"}], "annotations": []}
YOLO_BOX = "0 0.3 0.4 0.2 0.4"


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.parametrize("format", SAMPLES)
def test_every_format_gives_the_same_record_however_it_is_saved(write_files, format, variant):
    data = read_sample(
        write_files,
        dict(FILE_VARIANTS[variant](*file) for file in SAMPLES[format].items()),
        classes=["CAR", "bus", "van"],
    )
    (record,) = data.split("val")
    assert (data.format, record.path.name, record.width, record.height) == (format, "a.PNG", 100, 50)
    assert record.labels.tolist() == [2, 0]
    np.testing.assert_allclose(record.boxes, [[10, 5, 30.5, 25], [0, 0, 60, 40]], atol=1e-9)


@pytest.mark.parametrize("format", SAMPLES)
def test_a_class_that_the_model_lacks_is_rejected(write_files, format):
    with pytest.raises(UserError, match=r"a\.\w+:.* class 'van' is not one of: car"):
        read_sample(write_files, SAMPLES[format], classes=["car", "bus"])


@pytest.mark.parametrize(
    ("format", "old", "new", "message"),
    [
        ("visdrone", "0,0,60,40,1,4,0,0", "0,0,60,40,1,4", r"a.txt:2: expected 8 numbers"),
        ("visdrone", "20.5", "20,5", r"a.txt:1: expected 8 numbers"),
        ("visdrone", "60", "nan", r"a.txt:2: 'nan' is not a number"),
        ("visdrone", "1,4", "1,12", r"a.txt:2: class must be .* got 12"),
        ("visdrone", "1,4", "0.7,4", r"a.txt:2: .*detections"),
        ("visdrone", "60", "-60", r"a.txt:2: .*negative width"),
        ("visdrone", "0,0,60", "200,0,60", r"a.txt:2: .*outside the 100x50 image"),
        ("dota", "van 0", "van hard", r"a.txt:3: difficult must be 0 or 1, got 'hard'"),
        ("dota", "40 car", "40 0", r"a.txt:4: expected 8 numbers, a class"),
        ("voc", "30.5", "30,5", r"a.xml:3: '30,5' is not a number"),
        ("voc", "<xmin>0</xmin>", "", r"a.xml:4: the object has no <xmin>"),
        ("voc", "100.0", "640", r"a.xml: declares 640x50, but .*a.PNG is 100x50"),
        ("voc", "</annotation>", "", r"a.xml:6: not valid XML"),
        ("voc", "<annotation>", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>', r"a.xml:2: XML entities"),
        ("coco", '"image_id": "0"', '"image_id": 4', r"a.json: annotations\[1\]: no image has the id 4"),
        ("coco", "9.0", "3", r"annotations\[1\]: no category has the id 3"),
        ("coco", '"id": 9', '"id": 0', r"categories\[1\]: id must be a unique integer, got 0"),
        ("coco", "20.5,", "", r"annotations\[0\]: bbox must be"),
        ("coco", "20.5", "NaN", r"annotations\[0\]: nan is not a number"),
        ("coco", "20.5", "20.5.", r"a.json:\d+: not valid JSON"),
        ("coco", "a.PNG", "b.PNG", r"a.json: there is no image 'b'"),
        ("yolo", "0.2025 0.3", "20 15", r"a.txt:1: .*not pixels"),
        ("yolo", "0 0.2025", "2 0.2025", r"a.txt:1: class 2 is not one of \[0, 1\]"),
        ("yolo", "0.4", "", r"a.txt:1: expected a class number"),
        ("yolo", "names:", "nc: 3\nnames:", r"data.yaml: `nc`"),
        ("yolo", "val/images", "valid/images", r"data.yaml: val names 'valid/images'"),
        ("yolo", "car]", "car", r"data.yaml:3: not valid YAML"),
    ],
)
def test_an_error_is_named_by_file_and_line(write_files, format, old, new, message):
    with pytest.raises(UserError, match=message):
        read_sample(write_files, {name: text.replace(old, new) for name, text in SAMPLES[format].items()})


@pytest.mark.parametrize("format", ["visdrone", "dota", "coco", "yolo"])
def test_utf_16_is_rejected_by_name(write_files, format):
    with pytest.raises(UserError, match="save the file as UTF-8"):
        read_sample(write_files, {name: text.encode("utf-16") for name, text in SAMPLES[format].items()})


def test_a_label_file_past_the_limit_is_rejected(write_files):
    root = write_files({"val/images/a.png": None, **SAMPLES["visdrone"]})
    with (root / "val/annotations/a.txt").open("ab") as file:
        file.truncate(_text.MAX_LABEL_BYTES + 1)
    with pytest.raises(UserError, match="bytes; the limit"):
        read_dataset(root)


def test_visdrone_regions_others_and_flat_boxes(write_files, caplog):
    rows = "0,0,9,9,0,0,0,0\n1,1,5,5,0,11,0,0\n2,2,5,0,1,4,0,0\n3,3,5,5,1,10,0,0\n3,3,5,5,1,10,0,0\n95,3,6,5,0,1,0,0"
    data = read_sample(write_files, {"val/annotations/a.txt": rows})
    (record,) = data.split("val")
    assert record.ignored.tolist() == [[0, 0, 9, 9]] and record.boxes[-1].tolist() == [95, 3, 101, 8]
    assert (record.labels.tolist(), record.difficult.tolist()) == ([9, 9, 0], [False, False, True])
    assert data.category_ids == tuple(range(1, 11))
    assert '"others", left out: 1' in caplog.text and "without area, dropped: 1" in caplog.text


def test_dota_declares_its_classes_and_flags_difficult_boxes(write_files):
    data = read_sample(write_files, {"val/labelTxt/a.txt": "0 0 9 0 9 9 0 9 ship 1\n0 0 9 0 9 9 0 9 container-crane 0"})
    assert len(data.classes) == 16 and data.split("val")[0].labels.tolist() == [6, 15]
    assert data.split("val")[0].difficult.tolist() == [True, False]


def test_coco_crowds_ids_and_cvat_rotation(write_files):
    crowd = {"image_id": 0, "category_id": 9, "bbox": [0, 0, 9, 9], "iscrowd": 1}
    rotated = {"image_id": 0, "category_id": 9, "bbox": [10, 20, 30, 10], "attributes": {"rotation": 90}}
    data = read_sample(write_files, {"val/a.json": json.dumps(COCO | {"annotations": [crowd, rotated]})})
    assert (data.classes, data.category_ids) == (("van", "car"), (0, 9))
    assert data.split("val")[0].ignored.tolist() == [[0, 0, 9, 9]]
    np.testing.assert_allclose(data.split("val")[0].boxes, [[20, 10, 30, 40]])


def test_yolo_keypoints_are_not_taken_for_a_polygon(write_files):
    files = {"val/labels/a.txt": "0 .5 .5 .2 .2 .1 .1 .9 .9", "data.yaml": "names: [no]\nkpt_shape: [2, 2]"}
    data = read_sample(write_files, files)
    assert data.classes == ("no",)
    np.testing.assert_allclose(data.split("val")[0].boxes, [[40, 20, 60, 30]])


def test_a_scan_lists_every_error(write_files):
    root = write_files({"images/a.png": None, "images/b.png": b"", "images/c.png": None})
    write_files(
        {"annotations/a.txt": "1,1,5,5,1,1,0,0\nx\n\n1,1,5\n", "annotations/b.txt": "", "annotations/d.txt": ""}
    )
    kinds = sorted(finding.kind for finding in scan_dataset(root).findings)
    assert kinds == ["bad row", "bad row", "missing image", "missing label", "unreadable image"]


@pytest.mark.parametrize(
    "shape",
    [
        "<bndbox><xmin>10</xmin><ymin>15</ymin><xmax>50</xmax><ymax>25</ymax></bndbox>"
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>",
        "<robndbox><cx>30</cx><cy>20</cy><w>40</w><h>10</h><angle>1.5707963</angle></robndbox>",
        "<polygon><x1>25</x1><y1>0</y1><x2>35</x2><y2>5</y2><x3>30</x3><y3>40</y3></polygon>",
        "<polygon><pt><x>25</x><y>0</y></pt><pt><x>35</x><y>5</y></pt><pt><x>30</x><y>40</y></pt></polygon>",
    ],
)
def test_rotated_boxes_and_polygons_in_voc(write_files, shape):
    data = read_with_image(
        write_files, {"val/xml/a.xml": f"<annotation><object><name>uav</name>{shape}</object></annotation>"}
    )
    np.testing.assert_allclose(data.split("val")[0].boxes, [[25, 0, 35, 40]], atol=1e-5)


def test_normalized_boxes_are_not_taken_for_pixels(write_files, make_voc_xml):
    boxes = [{"image_id": 1, "category_id": 1, "bbox": [0.4, 0.4, 0.2, 0.2]}]
    root = write_files({"val/images/a.jpg": None, "val/a.json": json.dumps(EMPTY_COCO | {"annotations": boxes})})
    write_files({"val/xml/a.xml": make_voc_xml(("uav", 0.4, 0.4, 0.6, 0.6))})
    for format in ("coco", "voc"):
        with pytest.raises(UserError, match="is normalized to the image size"):
            read_dataset(root, format)


def test_a_stray_text_file_is_not_visdrone(write_files):
    files = {"val/annotations/a.json": json.dumps(EMPTY_COCO), "val/annotations/old.txt": json.dumps([1] * 9, indent=1)}
    assert read_with_image(write_files, files).format == "coco"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("_annotations.txt", "a.jpg 20,10,50,30,0", "YOLO Keras"),
        ("_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax", "a CSV table"),
        ("_annotations.createml.json", '[{"image": "a.jpg", "annotations": [{"coordinates": {}}]}]', "CreateML"),
        ("labels/a.txt", "Car 0 0 0 20 10 50 30 0 0 0 0 0 0 0", "KITTI"),
        ("drones.tfrecord", "\0", "TFRecord"),
        ("labels.zip", "PK", "an archive"),
    ],
)
def test_a_format_without_a_reader_is_named(write_files, name, content, message):
    with pytest.raises(UserError, match=f"{name} is .*{message}"):
        read_with_image(write_files, {f"val/{name}": content})


def test_images_that_exif_rotates_are_counted(write_files):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (100, 50)).save(file, "JPEG", exif=exif)
    data = scan_dataset(write_files({"a.jpg": file.getvalue(), "a.txt": YOLO_BOX, "b.jpg": None, "b.txt": YOLO_BOX}))
    (finding,) = data.findings
    assert "EXIF" in finding.kind and "data browse" in finding.kind and finding.message.endswith("a.jpg")


def test_a_rare_box_outside_its_image_is_dropped_and_counted(write_files, caplog):
    rows = "1,1,5,5,1,4,0,0\n" * 30 + "200,0,9,9,1,4,0,0"
    assert len(read_sample(write_files, {"val/annotations/a.txt": rows}).split("val")[0].boxes) == 30
    assert "box outside its image, dropped: 1" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        VOC.replace("<annotation>", '<!DOCTYPE annotation><annotation xmlns="urn:voc"><!-- c -->')
        .replace("bndbox", "BndBox")
        .encode(),
        VOC.replace('"1.0"', '"1.0" encoding="GBK"').encode("gbk"),
        VOC.replace('"1.0"', '"1.0" encoding="UTF-16"').encode("utf-16"),
    ],
    ids=["namespace and case", "gbk", "utf-16"],
)
def test_xml_dialects(write_files, content):
    np.testing.assert_allclose(
        read_sample(write_files, {"val/xml/a.xml": content}).split("val")[0].boxes[0], [10, 5, 30.5, 25]
    )


@pytest.mark.parametrize("doctype", ['[<!ENTITY e SYSTEM "{}">]', 'SYSTEM "{}"'])
def test_external_entities_are_not_read(write_files, tmp_path, doctype):
    (tmp_path / "entity.dtd").write_text('<!ENTITY e "van">')
    declaration = f"<!DOCTYPE annotation {doctype.format((tmp_path / 'entity.dtd').as_uri())}><annotation>"
    with pytest.raises(UserError, match="XML entities are not supported"):
        read_sample(write_files, {"val/xml/a.xml": VOC.format("&e;").replace("<annotation>", declaration)})
