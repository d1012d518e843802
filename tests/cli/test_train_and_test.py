import json
import shutil

import pytest
import torch

import uav_detr.register  # noqa: F401
from uav_detr.cli import main


def run_cli(capsys, *arguments):
    status = main([*map(str, arguments)])
    out, err = capsys.readouterr()
    return (json.loads(out) if "--json" in arguments and not status else out), err, status


@pytest.fixture(scope="module")
def trained(small_scenes, tmp_path_factory, tiny_config):
    directory = tmp_path_factory.mktemp("run")
    options = "--epochs=30", "--batch-size=4", "--img-size=64x96", "--cfg-options", "train_cfg.val_interval=30"
    assert main(["train", str(tiny_config), f"--data={small_scenes}", f"--work-dir={directory}", *options]) == 0
    return directory


def test_a_checkpoint_alone_scores_as_it_did_in_validation(trained, tmp_path, capsys, tiny_config):
    validated = json.loads((trained / "scores.json").read_text())
    images = tmp_path / "images"
    results = tmp_path / "out.json"
    for index, config in enumerate(([], [tiny_config])):
        data = (
            [f"--data={json.loads((trained / 'data.json').read_text()).popitem()[0]}", "--img-size=64x96"]
            if config
            else []
        )
        outputs = f"--work-dir={tmp_path / str(index)}", f"--show-dir={images}", f"--out={results}", "--json"
        scores, _, _ = run_cli(capsys, "test", *config, trained / "best.pth", *data, *outputs)
        assert scores["AP50"] == pytest.approx(validated["AP50"]) and scores["AP50"] > 0
        assert scores["input_size"] == validated["input_size"]
    assert len(list(images.glob("*.jpg"))) == 7 and len(json.loads(results.read_text())) == 7 * 20
    assert list(trained.rglob("events.out.tfevents*")) and (trained / "report.html").exists()


@pytest.mark.usefixtures("skip_html_report")
def test_tiles_are_scored_on_whole_images(trained, tmp_path, capsys):
    scores, _, _ = run_cli(capsys, "test", trained / "best.pth", "--tile=64", f"--work-dir={tmp_path}", "--json")
    assert scores["images"] == 7 and scores["detections"] > 7 * 20


def test_corruptions_are_scored_beside_the_clean_images(trained, tmp_path, capsys):
    arguments = "test", trained / "best.pth", f"--work-dir={tmp_path}", "--json"
    scores, _, _ = run_cli(capsys, *arguments, "--corruptions")
    rows = scores.pop("corruptions")
    assert rows == json.loads((tmp_path / "corruptions.json").read_text())
    each = [rows[name]["AP50"] for name in ("low-light", "glare", "haze", "motion-blur")]
    assert rows["mean"]["AP50"] == pytest.approx(sum(each) / 4) and len({scores["AP50"], *each}) > 3
    assert json.loads((tmp_path / "scores.json").read_text()) == scores == run_cli(capsys, *arguments)[0]
    assert not (tmp_path / "corruptions.json").exists()


@pytest.mark.usefixtures("skip_html_report")
def test_other_classes_are_an_error_in_testing_and_not_in_fine_tuning(
    trained, small_scenes, tmp_path, capsys, tiny_config
):
    shutil.copytree(small_scenes, birds := tmp_path / "birds")
    for label in birds.rglob("*.xml"):
        label.write_text(label.read_text().replace("drone", "bird"))
    _, err, status = run_cli(capsys, "test", trained / "best.pth", f"--data={birds}", f"--work-dir={tmp_path / 'a'}")
    assert status == 1 and "bird" in err
    options = f"--data={birds}", f"--work-dir={tmp_path / 'b'}", "--epochs=1", "--img-size=64"
    _, err, status = run_cli(capsys, "train", tiny_config, *options, f"--load-from={trained / 'best.pth'}")
    assert status == 0 and "reinitialized: none" in err


def test_a_stored_config_cannot_bring_in_hooks_or_modules(trained, tmp_path, capsys):
    content = torch.load(trained / "last.pth", weights_only=True)  # a copy of best.pth names no dataset
    unknown = {"custom_imports": {"imports": ["no_such_module"]}, "default_hooks": {"x": {"type": "no_such.Hook"}}}
    content["resolved_config"] |= unknown
    torch.save(content, tmp_path / "a.pth")
    assert run_cli(capsys, "test", tmp_path / "a.pth", f"--work-dir={tmp_path}")[2] == 0
    content["resolved_config"]["test_dataloader"]["dataset"]["pipeline"].append({"type": "os.getcwd"})
    torch.save(content, tmp_path / "a.pth")
    assert (
        "'os.getcwd', which is not registered"
        in run_cli(capsys, "test", tmp_path / "a.pth", "--out", tmp_path / "r.pkl")[1]
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "fur-detr_dutt"], "Did you mean fur-detr_dut"),
        (["train", "fur-detr_dut"], "set --data"),
        (["train", "fur-detr_dut", "--img-size=100"], "multiple of 32"),
        (["flops", "fur-detr_dut", "--cfg-options", "model.neck.chanels=3"], "chanels"),
        (["flops", "fur-detr_dut", "--cfg-options", "model.neck.type=Nothing"], "Nothing"),
        (["flops", "fur-detr_dut", "--cfg-options", "model.num_queries.x=3"], "does not fit the config"),
        (["flops", "fur-detr_dut", "--cfg-options", "model.num_queries=abc"], "num_queries"),
        (["test", "missing.pth"], "missing.pth: no such checkpoint"),
    ],
)
def test_user_errors_end_with_a_message(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out, err, status = run_cli(capsys, *arguments)
    assert (status, out) == (1, "") and cause in err and not list(tmp_path.iterdir())


def test_flops_prints_json(capsys):
    counts, _, _ = run_cli(capsys, "flops", "fur-detr-demo_scenes", "--json")
    assert counts.keys() >= {"params", "gflops_paper", "gflops", "gflops_deployed"} and counts["input_size"] == [
        128,
        128,
    ]


def test_the_demo_leaves_scores_and_images(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("uav_detr.api.demo.SCENES", {"train": 8, "val": 2, "test": 3})
    scores, _, _ = run_cli(capsys, "demo", f"--out={tmp_path}", "--json")
    assert (scores["split"], scores["images"]) == ("test", 3)
    assert len(list((tmp_path / "pictures").glob("*.jpg"))) == 3
    assert "must be a new or empty directory" in run_cli(capsys, "demo", f"--out={tmp_path}")[1]


@pytest.mark.parametrize(("directory", "images"), [("originals/dota", 5), ("originals/visdrone", 24)])
@pytest.mark.usefixtures("skip_html_report")
def test_real_sets_train_and_score_whole_images(directory, images, real_data, tmp_path, capsys, tiny_config):
    splits = [f"{stage}_dataloader.dataset.split=val" for stage in ("train", "val", "test")]
    options = "--epochs=1", "--img-size=64", "--json", "--cfg-options", *splits
    scores, _, _ = run_cli(
        capsys, "train", tiny_config, f"--data={real_data / directory}", f"--work-dir={tmp_path}", *options
    )
    assert scores["images"] == images and scores["skipped"] == 0


@pytest.mark.usefixtures("skip_html_report")
def test_the_demo_reports_when_the_clock_cut_its_training_short(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("uav_detr.api.demo.SCENES", {"train": 8, "val": 2, "test": 3})
    assert (
        "of the demo's 8 steps in 0.001 minutes" in run_cli(capsys, "demo", f"--out={tmp_path}", "--minutes=0.001")[1]
    )
