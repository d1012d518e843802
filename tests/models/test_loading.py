import pytest

from uav_detr.compat.checkpoint import Checkpoint
from uav_detr.config.resolve import load_config
from uav_detr.errors import UserError
from uav_detr.models.loading import load_model, load_strict

NARROW = "fur-detr-demo_scenes"


@pytest.mark.parametrize("name", ["os.system", "antigravity", "mmdet.apis.init_detector"])
def test_a_stored_config_may_name_only_registered_modules(name):
    config = load_config(NARROW).to_dict()
    config["model"]["neck"]["downsample"] = {"type": name}
    with pytest.raises(UserError, match="not registered"):
        load_model(Checkpoint({}, ("drone",), config))


def test_weights_of_another_model_are_rejected(build):
    model, deeper = build(NARROW), build(NARROW, **{"model.decoder.num_layers": 3})
    with pytest.raises(UserError, match=r"differ in .*decoder\.layers\.2"):
        load_strict(model, Checkpoint(deeper.state_dict()))
