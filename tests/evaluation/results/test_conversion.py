import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from uav_detr.datasets.annotations.class_names import SourceClass
from uav_detr.datasets.annotations.index import DatasetIndex
from uav_detr.errors import UserError
from uav_detr.evaluation.results import readers
from uav_detr.evaluation.results.conversion import convert_results
from uav_detr.evaluation.results.writer import write_results
from uav_detr.structures.detections import Detections

CLASSES, IDS = ("car", "small-vehicle"), (7, 0)
ENTRY = {"image_id": 20, "category_id": 0, "bbox": [1, 2, 30, 40.5], "score": 0.5}


def read_results(path, records, classes=CLASSES, ids=IDS, format="coco", **options):
    source_classes = tuple(
        SourceClass(name, number, label) for label, (name, number) in enumerate(zip(classes, ids, strict=True))
    )
    data = DatasetIndex(Path(), format, tuple(classes), tuple(ids), {}, source_classes=source_classes)
    return convert_results(readers.read_result_rows(path), data, records, classes, **options)


@pytest.fixture
def records(make_record):
    return [make_record([], id=10, name="0003.jpg"), make_record([], id=20, name="0004.png")]


@pytest.fixture
def read(tmp_path, records):
    def read(content, records=records, **options):
        path = tmp_path / "results.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return read_results(path, records, **options)

    return read


def assert_is_the_entry(detections):
    assert [len(detected) for detected in detections] == [0, 1]
    detected = detections[1]
    assert (detected.boxes.tolist(), detected.scores.tolist(), detected.labels.tolist()) == (
        [[1, 2, 31, 42.5]],
        [0.5],
        [1],
    )


@pytest.mark.parametrize(
    "change",
    [{"image_id": name} for name in (20, 20.0, "20", "0004", 4, "0004.png")]
    + [{"category_id": name} for name in (0.0, "0", "Small Vehicle")]
    + [{"score": "0.5"}, {"segmentation": [], "id": 3}]
    + [{"image_id": 10, "file_name": name} for name in ("0004.png", "0004.jpg", "C:\\data\\val\\0004.png")]
    + [{"category_id": 7, "category_name": "small_vehicle"}, {"category_name": "0"}],
)
def test_entry_variants_of_other_tools(read, change):
    assert_is_the_entry(read([ENTRY | change]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings(read, encoding):
    assert_is_the_entry(read(json.dumps([ENTRY], indent=2).replace("\n", "\r\n").encode(encoding)))


def test_an_empty_list_is_no_detections(read):
    assert [detected.boxes.shape for detected in read([])] == [(0, 4), (0, 4)]


def test_integer_is_an_id_first_and_string_is_a_stem(read, make_record, caplog):
    crossed = [make_record([], id=1, name="2.jpg"), make_record([], id=2, name="1.jpg")]
    assert_is_the_entry(read([ENTRY | {"image_id": 2}], crossed))
    assert "read as the dataset's id" in caplog.text
    assert_is_the_entry(read([ENTRY | {"image_id": "1"}], crossed))


def test_duplicate_stem_is_rejected(read, make_record):
    with pytest.raises(UserError, match="image_id 'x' is not"):
        read(
            [ENTRY | {"image_id": "x"}], [make_record([], id=1, name="a/x.jpg"), make_record([], id=2, name="b/x.jpg")]
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 21}, r"image_id 21 is not .* \(1 of 2 ids are unknown\)"),
        ({"image_id": None}, "got `null`.*dataset_json_path"),
        ({"file_name": "9.jpg"}, "no image named '9.jpg'"),
        ({"category_id": 5}, r"category_id 5 is not in the dataset \(7 car, 0 small-vehicle\)"),
        ({"category_id": "cra"}, "class 'cra' is not"),
        ({"category_id": False}, "got `bool`"),
        ({"bbox": [1, 2, 3]}, "length 4"),
        ({"bbox": [1, 2, 3, None]}, "got `null`"),
        ({"bbox": "1,2,3,4"}, "got `str`"),
        ({"bbox": [9, 9, -3, 4]}, "bbox has a negative width"),
        ({"score": "nan"}, "not finite"),
        ({"score": [0.5]}, "got `array`"),
    ],
)
def test_invalid_entry_is_rejected_with_its_index(read, change, message):
    with pytest.raises(UserError, match=f"results.json: .*{message}") as error:
        read([ENTRY, ENTRY | change])
    assert "$[1]" in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"image_id": 20,\n', "not a JSON file: .* truncated"),
        (b'[\n{"score": NaN}]', "results.json:2: JSON is malformed.*NaN"),
        (b"\x80\x04pickle", "not a JSON file"),
        (b'[{"more":' + b"[" * 100_000, "not a JSON file"),
        ({"images": [], "annotations": []}, "A results file is one list"),
        ([{"image_id": 20}], "missing required field `category_id`"),
        ([ENTRY | {"bbox": [0.5, 0.5, 0.1, 0.2]}], "fractions of the image"),
        ([ENTRY | {"bbox": [x, 20, x + 10, 30]} for x in range(0, 390, 10)], r"only as \[x1, y1, x2, y2\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_oversized_file_is_rejected_unread(read, monkeypatch):
    monkeypatch.setattr(readers, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="GiB at most"):
        read(b"not even JSON")


def test_written_file_has_the_dataset_ids_and_exact_float32_values(tmp_path, make_record):
    rng = np.random.default_rng(0)
    records = [make_record([], id='é "50%"'), make_record([], id=5), make_record([], id=6)]
    boxes = np.sort(rng.uniform(50, 400, (50, 2, 2)), 1).reshape(50, 4).astype(np.float32)
    some = Detections(boxes, rng.random(50, np.float32), rng.integers(2, size=50))
    write_results(tmp_path / "r.json", records, [some, Detections.empty(), some], IDS)
    entries = json.loads((tmp_path / "r.json").read_bytes())
    assert [entry["image_id"] for entry in entries] == ['é "50%"'] * 50 + [6] * 50
    assert [entry["category_id"] for entry in entries[:50]] == [IDS[label] for label in some.labels]
    again = read_results(tmp_path / "r.json", records, CLASSES, IDS)[2]
    assert np.array_equal(again.boxes.astype(np.float32), boxes)
    assert np.array_equal(again.scores.astype(np.float32), some.scores)


DRONE, BIRD = [10, 10, 30, 30], [50, 50, 90, 70]


def make_entries(drone, bird, **more):
    """Return a perfect detector's entries, with these ids for the two classes. None omits a class."""
    boxes = {drone: [10, 10, 20, 20], bird: [50, 50, 40, 20]}
    return [ENTRY | {"category_id": key, "bbox": box} | more for key, box in boxes.items() if key is not None]


@pytest.fixture
def read_labels(read, make_record):
    def read_labels(content, ids, format="yolo", **options):
        records = [make_record([DRONE, BIRD], [0, 1], id=20, name="a.png")]
        return read(content, records, classes=("drone", "bird"), ids=ids, format=format, **options)[0].labels.tolist()

    return read_labels


@pytest.mark.parametrize(
    ("content", "ids", "options"),
    [
        (make_entries(0, 1), (0, 1), {}),
        (make_entries(1, 2), (0, 1), {}),
        (make_entries(1, None), (1, 2), {"format": "voc"}),
        (make_entries(1, None, file_name="a.png"), (0, 1), {}),
        (make_entries(1, None), (0, 1), {"numbering": "from-1"}),
        (make_entries(0, 1), (1, 2), {"format": "coco"}),
        (make_entries(2, 1, file_name="a.png"), (2, 1), {"format": "coco"}),
        (make_entries(2, 1), (1, 2), {"format": "voc", "numbering": {1: "Bird", 2: "drone"}}),
    ],
)
def test_category_numberings_of_other_tools(read_labels, content, ids, options):
    assert read_labels(content, ids, **options) == [0, 1][: len(content)]


@pytest.mark.parametrize(
    ("content", "ids", "format", "message"),
    [
        (make_entries(1, None), (0, 1), "yolo", "--numbering from-1: 1 is 'drone', and 1 boxes"),
        (make_entries(1, None), (10, 20), "coco", "counted from 1 .* or counted from 0"),
        (make_entries(2, 1), (1, 2), "voc", "1 would be 'drone'.* --numbering 1=bird"),
    ],
)
def test_ambiguous_category_ids_are_rejected(read_labels, content, ids, format, message):
    with pytest.raises(UserError, match=f"ambiguous.*{message}"):
        read_labels(content, ids, format)


def test_a_few_confusions_are_accepted_if_the_dataset_defines_ids(read_labels, read, make_record):
    assert read_labels(make_entries(2, 1), (1, 2), "coco") == [1, 0]
    records = [make_record([DRONE, BIRD], [0, 1], id=index) for index in range(20)]
    with pytest.raises(UserError, match="another order"):
        read([entry for index in range(20) for entry in make_entries(0, 7, image_id=index)], records)


def test_image_ids_that_match_only_as_stems_are_rejected(read, make_record):
    crossed = [make_record([DRONE], id=1, name="2.jpg"), make_record([BIRD], [1], id=2, name="1.jpg")]
    content = make_entries(7, None, image_id=2)
    with pytest.raises(UserError, match="image ids are ambiguous"):
        read(content, crossed)
    assert [len(detected) for detected in read(content, crossed, image_ids="stem")] == [1, 0]


def test_directories_disambiguate_equal_file_names(read, make_record):
    twins = [make_record([], id=1, name="set/a/x.jpg"), make_record([], id=2, name="set/b/x.jpg")]
    assert_is_the_entry(read([ENTRY | {"file_name": "/elsewhere/b/x.jpg"}], twins))
    assert_is_the_entry(read([ENTRY | {"file_name": "x.jpg", "image_id": 2}], twins))


@pytest.mark.parametrize(
    "row", ["1 0.04 0.055625 0.075 0.10125 0.5", "\ufeff1 0.04\t0.055625 0.075 0.10125 0.5 17\r\n"]
)
def test_yolo_txt_directory(tmp_path, records, row):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "0004.txt").write_bytes(row.encode())
    nothing, detected = read_results(tmp_path, records)
    assert not len(nothing) and np.column_stack([detected.boxes, detected.scores, detected.labels]).round(
        9
    ).tolist() == [[1, 2, 31, 42.5, 0.5, 1]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 0.5 0.5 0.1 0.1", "save_conf=True"),
        ("1 0.5 0.5 0.1 0.1 17", "save_conf=True"),
        ("1 50 50 10 10 0.5", "not pixels"),
        ("0.5 0.5 0.1 0.1 0.9 1", "must be an integer"),
        ("10,10,20,20,0.9,4,-1,-1", "expected `class x y"),
    ],
)
def test_invalid_yolo_row_is_rejected_with_its_line(tmp_path, records, row, message):
    (tmp_path / "0004.txt").write_text(f"\n{row}\n")
    with pytest.raises(UserError, match=f"0004.txt:2: .*{message}"):
        read_results(tmp_path, records)


def test_det_inferencer_directory(tmp_path, records):
    (tmp_path / "0004.json").write_text(json.dumps({"labels": [1], "scores": [0.5], "bboxes": [[1, 2, 31, 42.5]]}))
    assert_is_the_entry(read_results(tmp_path, records))


def test_mmdet_pickle_is_read_without_running_code(tmp_path, records):
    import torch

    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    table = torch.tensor([[9, 9, 9, 9, 9], [1, 2, 31, 42.5, 0.5]])[1:]
    detected = {"bboxes": table[:, :4], "scores": table[:, 4], "labels": torch.tensor([1])}
    sample = {"img_id": np.int64(3), "img_path": "data/0004.png", "pred_instances": detected, "more": MakesDirectory()}
    empty = {"img_id": 10, "pred_instances": {key: value[:0] for key, value in detected.items()}}
    (tmp_path / "r.pkl").write_bytes(pickle.dumps([empty, sample], 2))
    assert_is_the_entry(read_results(tmp_path / "r.pkl", records))
    assert not (tmp_path / "ran").exists()
    for content, message in ((pickle.dumps([[np.zeros((0, 5))]]), "Version 2's"), (b"\x80\x02]q", "corrupt")):
        (tmp_path / "r.pkl").write_bytes(content)
        with pytest.raises(UserError, match=message):
            read_results(tmp_path / "r.pkl", records)


@pytest.mark.parametrize(
    ("scale", "offset", "description"),
    [
        ((1 / 3, 640 / 1080), (0, 0), "stretched to 640x640"),
        ((1 / 3, 1 / 3), (0, 0), "resized to fit 640x640"),
        ((1 / 3, 1 / 3), (0, 140), "letterboxed to 640x640"),
        ((1 / 3, 1 / 3), (0, 12), "minimal padding"),
        ((0.5, 0.5), (0, 0), "resized to fit 960x960"),
    ],
)
def test_boxes_in_input_pixels_are_rejected(read, make_record, scale, offset, description):
    corners = np.random.default_rng(0).uniform(0, [1800, 900], (10, 2))
    records = [
        make_record([[x, y, x + 60, y + 40]], id=index, size=(1920, 1080)) for index, (x, y) in enumerate(corners)
    ]

    def read_boxes(corners, size):
        return read(
            [ENTRY | {"image_id": index, "category_id": 7, "bbox": [*xy, *size]} for index, xy in enumerate(corners)],
            records,
        )

    with pytest.raises(UserError, match=f"network's input .*{description}.* 10 of the 10"):
        read_boxes(corners * scale + offset, np.multiply([60, 40], scale))
    assert len(read_boxes(corners, [60, 40])) == len(read_boxes(corners[::-1], [60, 40])) == 10
