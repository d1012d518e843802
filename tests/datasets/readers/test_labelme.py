import base64
import json

import pytest

from uav_detr.errors import UserError

from .helpers import count_findings, get_boxes, read_checked

BOX = [20, 10, 50, 30]


def format_labelme(*shapes, image="a.png", **fields):
    listed = [{"label": "drone", "shape_type": kind, "points": points, **extra} for kind, points, extra in shapes]
    return json.dumps({"shapes": listed, "imagePath": image, "imageWidth": 100, "imageHeight": 50, **fields})


RECTANGLE = ("rectangle", [[50, 10], [20, 30]], {})


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([RECTANGLE], [BOX]),
        ([("rectangle", [[20, 10], [50, 10], [50, 30], [20, 30]], {})], [BOX]),
        ([("circle", [[30, 20], [33, 24]], {})], [[25, 15, 35, 25]]),
        ([("mask", [[20, 10], [49, 29]], {})], [BOX]),
        ([(None, [[20, 30], [35, 10], [50, 25]], {})], [BOX]),
        ([("polygon", [[x, 10], [x + 5, 10], [x, 30]], {"group_id": 0}) for x in (20, 45)], [BOX]),
        ([("rectangle", RECTANGLE[1], {"group_id": 1})] * 2, [BOX, BOX]),
        ([RECTANGLE, ("point", [[5, 5]], {}), ("rectangle", RECTANGLE[1], {"label": "__ignore__"})], [BOX]),
    ],
)
def test_labelme_shapes(write_files, shapes, expected):
    data = read_checked(write_files({"a.json": format_labelme(*shapes), "a.png": None}))
    assert (data.format, data.classes, get_boxes(data)) == ("labelme", ("drone",), {"a": expected})


def test_labelme_leaves_out_images_that_have_no_file(write_files):
    files = {"a.json": format_labelme(RECTANGLE), "b.json": format_labelme(image="b.png"), "a.png": None, "b.png": None}
    data = read_checked(write_files({**files, "c.png": None}))
    assert get_boxes(data) == {"a": [BOX], "b": []}
    assert count_findings(data) == {"image or video without labels, left out": 1}


def test_labelme_finds_each_image(write_files):
    root = write_files({"pictures/a.png": None, "pictures/renamed.png": None})
    embedded = base64.b64encode((root / "pictures/a.png").read_bytes()).decode()
    write_files(
        {
            "json/a.json": format_labelme(RECTANGLE, image="..\\pictures\\a.png"),
            "json/renamed.json": format_labelme(RECTANGLE, image="..\\pictures\\a.png"),
            "json/inside.json": format_labelme(RECTANGLE, image="gone.png", imageData=embedded),
        }
    )
    records = read_checked(root).get_records()
    assert [record.path.name for record in records] == ["a.png", "inside.png", "renamed.png"]
    assert records[1].path.read_bytes() == records[0].path.read_bytes()
    assert not records[1].path.is_relative_to(root)


def test_labelme_reports_a_damaged_file(write_files):
    with pytest.raises(UserError, match=r"b\.json:1: not valid JSON"):
        read_checked(write_files({"a.json": format_labelme(RECTANGLE), "a.png": None, "b.json": "", "b.png": None}))
