import pytest

from uav_detr.evaluation.results.submissions import write_submission
from uav_detr.evaluation.scoring import evaluate
from uav_detr.utils.manifest import OutputManifest

BOX = [1, 2, 11, 22.5]


@pytest.fixture
def submit(tmp_path, make_record, make_detections):
    def submit(classes, protocol, names=("a.jpg", "b.png"), **options):
        records = [make_record([BOX], id=index, name=name) for index, name in enumerate(names)]
        detections = [make_detections([BOX, [5, 5, 6, 6]], [0.25, 0.75], [0, 1]), make_detections([])]
        write_submission(
            OutputManifest(tmp_path, "run"),
            evaluate(records, detections, classes, protocol=protocol, split="val", **options),
        )
        return {path.relative_to(tmp_path).as_posix(): path.read_text() for path in tmp_path.rglob("*.txt")}

    return submit


def test_visdrone_has_a_file_for_each_image_sorted_by_score_with_its_own_class_numbers(submit):
    assert submit(["Car", "awning_tricycle"], "visdrone") == {
        "submission-visdrone-val/a.txt": "5,5,1,1,0.75,8,-1,-1\n1,2,10,20.5,0.25,4,-1,-1\n",
        "submission-visdrone-val/b.txt": "",
    }


def test_dota_has_a_file_for_each_class(submit):
    assert submit(["plane", "small-vehicle", "ship"], "dota") == {
        "submission-dota-val/Task2_plane.txt": "a 0.25 1 2 11 22.5\n",
        "submission-dota-val/Task2_small-vehicle.txt": "a 0.75 5 5 6 6\n",
        "submission-dota-val/Task2_ship.txt": "",
    }


def test_dota_files_hold_only_what_was_scored(submit):
    assert submit(["plane", "ship"], "dota", max_dets=1)["submission-dota-val/Task2_plane.txt"] == ""


def test_class_name_cannot_escape_the_directory(submit):
    assert "submission-dota-val/Task2_%2F..%2Fup.txt" in submit(["/../up", "ship"], "dota")


@pytest.mark.parametrize(
    ("protocol", "classes", "names", "cause"),
    [
        ("coco", ["car", "bus"], ["a.jpg", "b.jpg"], ""),
        ("visdrone", ["car", "UAV"], ["a.jpg", "b.jpg"], "VisDrone has no class 'UAV'"),
        ("visdrone", ["car", "bus"], ["x/a.jpg", "y/a.jpg"], "two images share one"),
        ("dota", ["car", "bus"], ["a.jpg", "b 2.jpg"], "'b 2' has one"),
    ],
)
def test_what_a_format_cannot_express_is_not_written(submit, caplog, protocol, classes, names, cause):
    assert submit(classes, protocol, names) == {}
    assert cause in caplog.text


def test_a_new_submission_removes_only_the_files_of_the_previous_one(submit, tmp_path):
    submit(["car", "bus"], "visdrone")
    (tmp_path / "submission-visdrone-val" / "notes.txt").write_text("user file")
    names = {path.rpartition("/")[2] for path in submit(["car", "bus"], "visdrone", ["a.jpg", "c.jpg"])}
    assert names == {"a.txt", "c.txt", "notes.txt"}
