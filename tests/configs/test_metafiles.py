import runpy
from pathlib import Path

import yaml

from uav_detr.config.loader import list_shipped_configs

ROOT = Path(__file__).parents[2]


def test_the_index_leads_to_every_config_and_claims_no_result():
    files = yaml.safe_load((ROOT / "model-index.yml").read_text())["Import"]
    contents = [yaml.safe_load((ROOT / file).read_text()) for file in files]
    models = {model["Name"]: model for content in contents for model in content["Models"]}
    assert {name: ROOT / model["Config"] for name, model in models.items()} == list_shipped_configs()
    assert all((ROOT / content["Collections"][0]["README"]).is_file() for content in contents)
    assert not any("Results" in model for model in models.values())
    paper = models["zy-detr_visdrone"]["Metadata"]
    assert (paper["Epochs"], paper["Batch Size"], paper["Training Data"]) == (200, 4, "VisDrone")


def test_the_metafiles_match_the_configs():
    written = runpy.run_path(str(ROOT / "tools" / "write_metafiles.py"))["render_metafiles"]()
    stale = [str(path) for path, text in written.items() if not path.is_file() or path.read_text() != text]
    assert not stale, "run python tools/write_metafiles.py"
