import pytest
import torch
from torch._subclasses import FakeTensorMode

from uav_detr.deploy.level_attention import LevelAttention
from uav_detr.deploy.optimize import optimize_for_inference
from uav_detr.engine.compilation import compile_step
from uav_detr.errors import UserError
from uav_detr.models.heads.dense import assign_cells
from uav_detr.models.layers.deformable_attention import DeformableAttention
from uav_detr.models.layers.folding import fold_norms

MAIN_CONFIGS = ["rtdetr-r18_dut", "fur-detr_dut", "zy-detr_dut", "fur-detr-s_dut"]
NARROW_CONFIG = "fur-detr-demo_scenes"


def compute_total_loss(model, batch):
    return sum(model(**model.data_preprocessor(batch, True), mode="loss").values())


@pytest.mark.usefixtures("fast_bf16")
@pytest.mark.parametrize(
    "name", [*MAIN_CONFIGS, "zy-detr-tables_visdrone", "zy-detr-plus_visdrone", "zy-detr-s_visdrone"]
)
def test_empty_crowded_and_oblong_batches_give_every_parameter_a_finite_gradient(
    name, build_narrow, make_batch, device
):
    model = build_narrow(name).to(device)
    for counts, mixed in (([0, 0], False), ([2000, 0], True), ([3, 1], True)):
        model.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, mixed):
            loss = compute_total_loss(model, make_batch(counts, 96, 160))
        loss.backward()
        assert loss.isfinite()
        assert [key for key, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


@pytest.mark.parametrize("name", [*MAIN_CONFIGS, "zy-detr-tables_visdrone"])
def test_no_perturbed_weight_has_a_zero_gradient(name, build_narrow, make_batch, perturb_weights):
    model = perturb_weights(
        build_narrow(name, **{"model.num_queries": 1000})
    )  # every cell, so that each level's branch is used
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()  # with batch statistics, a bias before a norm has no gradient
    compute_total_loss(model, make_batch([30, 20])).backward()
    # A key's bias adds the same to all of a query's logits.
    without_gradient = [
        key for key, p in model.named_parameters() if not p.grad.any() and not key.endswith("k_proj.bias")
    ]
    assert without_gradient == []


@pytest.mark.parametrize("name", [*MAIN_CONFIGS, "zy-detr-tables_visdrone"])
def test_the_folded_model_equals_the_unfolded_one(name, build_narrow, perturb_weights):
    # Every cell is a query, and rows are compared as sets, since near ties may be reordered.
    model = perturb_weights(build_narrow(name, **{"model.num_queries": 1000})).eval()
    images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    with torch.no_grad():
        expected = torch.cat(model.detect(images), 2)
        for form in (fold_norms(model), optimize_for_inference(model)):
            assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in form.modules())
            distances = torch.cdist(torch.cat(form.detect(images), 2), expected, p=float("inf"))
            assert distances.amin(1).max() < 2e-3 and distances.amin(2).max() < 2e-3


def test_a_subclass_is_rewritten_unless_it_computes_something_else(build, perturb_weights):
    model = perturb_weights(build(NARROW_CONFIG)).eval()
    images = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)

    class Renamed(DeformableAttention):
        pass

    class Shifted(DeformableAttention):
        def compute_sampling_points(self, query, reference):
            return super().compute_sampling_points(query, reference + 0.1)

    for subclass, rewritten in ((Renamed, True), (Shifted, False)):
        model.decoder.layers[0].cross_attn.__class__ = subclass
        deployed = optimize_for_inference(model)
        assert isinstance(deployed.decoder.layers[0].cross_attn, LevelAttention) == rewritten
        actual, expected = (torch.cat(form.detect(images), 2).detach() for form in (deployed, model))
        assert torch.cdist(actual, expected, p=float("inf")).amin(1).max() < 2e-3


def test_an_input_with_fewer_cells_than_queries_gets_fewer_queries(build_narrow):
    boxes, scores = build_narrow("fur-detr_dut").eval().detect(torch.zeros(1, 32, 64, 3, dtype=torch.uint8))
    assert boxes.shape == (1, 32 + 8 + 2, 4) and scores.shape == (1, 42, 1)


def test_matching_queries_do_not_see_the_denoising_ones(build, make_batch, perturb_weights):
    model = perturb_weights(build(NARROW_CONFIG))
    batch = model.data_preprocessor(make_batch([3, 0]), True)
    with_noise = model.forward_train(batch["inputs"], model.bbox_head.denoising(batch["data_samples"])).matching
    without = model.forward_train(batch["inputs"], None).matching
    torch.testing.assert_close(with_noise, without, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", MAIN_CONFIGS)
def test_only_the_assignment_reads_a_tensor(name, build_narrow, make_batch, monkeypatch):
    """Fake tensors have no values, so `.item()`, `nonzero` and boolean indexing raise."""
    model = build_narrow(name)
    batch = model.data_preprocessor(make_batch([3, 0]), True)
    model.bbox_head.matcher.solve = lambda costs, _: torch.zeros_like(costs[:, :, 0], dtype=torch.int64)
    monkeypatch.setattr("uav_detr.ops.deformable.is_eager_on_cpu", lambda _: False)  # as on a GPU
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert sum(model(**batch, mode="loss").values()).shape == ()


@pytest.mark.parametrize("name", ["rtdetr-r18_dut", "zy-detr_dut", "fur-detr-s_dut"])  # the last has FUR-DETR's layers
def test_the_network_is_one_graph(name, build_narrow, make_batch):
    model = build_narrow(name)
    graphs = []
    torch.compiler.reset()
    network = torch.compile(model.forward_train, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for counts in ([3, 0], [70, 1]):
        batch = model.data_preprocessor(make_batch(counts), True)
        cells = model.bbox_head.dense and assign_cells(
            batch["data_samples"], model.query_selection.grid, model.strides, (64, 96)
        )
        network(batch["inputs"], model.bbox_head.denoising(batch["data_samples"]), cells)
    assert len(graphs) == 1


def test_the_compiled_step_gives_the_eager_loss_and_gradients(build, make_batch, device):
    on_gpu = device.type == "cuda"
    options = {"model.train_cfg.denoising": None} if on_gpu else {}  # compiled kernels draw other random numbers
    eager, compiled = (build(NARROW_CONFIG, **options).to(device) for _ in range(2))
    torch.compiler.reset()
    compile_step(compiled, cuda_graphs=on_gpu, backend="inductor" if on_gpu else "eager")
    for counts in ([3, 0], [20, 1], [3, 0], [3, 2]):
        batch = make_batch(counts)
        results = []
        for model in (eager, compiled):
            torch.manual_seed(1)
            model.zero_grad()
            (loss := compute_total_loss(model, batch)).backward()
            results.append((loss.item(), torch.cat([p.grad.flatten() for p in model.parameters()])))
        assert results[1][0] == pytest.approx(results[0][0], rel=1e-2 if on_gpu else 1e-4)
        assert (results[1][1] - results[0][1]).norm() < (0.1 if on_gpu else 1e-2) * results[0][1].norm()


def test_compiling_another_detector_raises_with_its_name():
    with pytest.raises(UserError, match=r"--compile is for RT-DETR.*, not for SecondLook$"):
        compile_step(type("SecondLook", (torch.nn.Module,), {})(), cuda_graphs=False)
