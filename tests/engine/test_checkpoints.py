"""What a run's best.pth reveals, and who can read it."""

import shutil
import zipfile

import pytest
import torch

from uav_detr.api.evaluate import evaluate
from uav_detr.compat.checkpoint import read_checkpoint
from uav_detr.config.resolve import load_config
from uav_detr.datasets.catalog import read_dataset
from uav_detr.errors import UserError


def read_pickle(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))


@pytest.mark.parametrize(
    "options", [{}, {"default_hooks.checkpoint": {"type": "CheckpointHook", "save_best": "AP"}}], ids=["ours", "stock"]
)
def test_best_weights_have_no_path_or_file_name_and_keep_their_split(options, run, trained, small_scenes, tmp_path):
    data = shutil.copytree(small_scenes / "train", tmp_path / "secret-site")
    validated = []
    hooks = {"before_train": lambda runner: validated.extend(r.path for r in runner.val_dataloader.dataset.records)}
    run(tmp_path / "secret-run", hooks, data=data, epochs=1, load_from=trained["weights"], options=options)
    (best,) = (tmp_path / "secret-run").glob("best*.pth")
    for private in ("secret", tmp_path.parent.name, validated[0].name):
        assert private.encode() not in read_pickle(best)
    assert evaluate(best, device="cpu", work_dir=tmp_path / "in-place")["images"] == len(validated)

    published = shutil.copy(best, tmp_path / "published.pth")
    with pytest.raises(UserError, match="--data"):
        evaluate(published, device="cpu", work_dir=tmp_path / "copy")
    moved = data.rename(tmp_path / "moved")
    for path in (small_scenes / "val").rglob("0*.*"):  # with more images, a new split would differ
        content = path.read_bytes().replace(b"<filename>", b"<filename>more")
        (moved / path.parent.name / f"more{path.name}").write_bytes(content)
    held_out = read_checkpoint(published).config["val_dataloader"]["dataset"]["held_out"]
    recalled, new = (read_dataset(moved, held_out=record).split("val") for record in (held_out, None))
    assert [r.path.name for r in recalled] == [path.name for path in validated] != [r.path.name for r in new]


@pytest.mark.filterwarnings("ignore")
def test_mmdetections_inference_apis_read_our_checkpoint(run, tiny_config, small_scenes, tmp_path):
    from mmdet.apis import DetInferencer, inference_detector, init_detector

    weights = run(tmp_path / "run", epochs=1, options={"queries_from_data": True})["weights"]
    published = str(shutil.copy(weights, tmp_path / "published.pth"))
    image = str(next((small_scenes / "val").rglob("*.jpg")))
    prediction = DetInferencer(weights=published, device="cpu", show_progress=False)(image)["predictions"][0]

    cfg = load_config(tiny_config)
    cfg.test_dataloader.dataset.pipeline[1].update(height=64, width=64)
    instances = inference_detector(init_detector(cfg, published, device="cpu"), image).pred_instances
    assert cfg.model.num_queries == 20 and len(instances) == 50
    torch.testing.assert_close(instances.scores, torch.tensor(prediction["scores"]))
