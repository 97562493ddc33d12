"""AxisForest gives what its arrays say, behaves like torch.nn's own layers, and saves its trees."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from neuroforest import use_backend
from neuroforest.nn import AxisForest, one_path

NAN, INF = float("nan"), float("inf")
# Three trees, numbered in no order. The second is one leaf, and the third has a categorical split.
ARRAYS = {
    "in_features": 4,
    "feature": [1, 2, 0, 1],
    "children": [[~4, ~0], [~6, 3], [0, ~2], [~1, ~5]],
    "roots": [2, ~3, 1],
    "threshold": [0.1, 0, -0.5, 1],
    "leaves": [[1], [2], [4], [8], [16], [32], [64]],
    "bias": [0.5, -0.25],
    "gap_left": [True, False, False, False],
    "categories": {1: [0, 2]},
    "columns": [0, 1, 1],
}


def made(**changes):
    return AxisForest(**ARRAYS | changes)


def by_definition(x, sharpness):
    def value(node):
        if node < 0:
            return torch.full(x.shape[:1], ARRAYS["leaves"][~node][0], dtype=torch.float64)
        column, threshold = x[:, ARRAYS["feature"][node]].double(), ARRAYS["threshold"][node]
        left = column <= threshold if sharpness is None else torch.sigmoid(sharpness * (threshold - column))
        if node in ARRAYS["categories"]:
            left = torch.isin(column.floor(), torch.tensor(ARRAYS["categories"][node]))
        left = left.double().where(~column.isnan(), ARRAYS["gap_left"][node])
        return left * value(ARRAYS["children"][node][0]) + (1 - left) * value(ARRAYS["children"][node][1])

    first, second, third = map(value, ARRAYS["roots"])
    return torch.stack([first, second + third], 1) + torch.tensor(ARRAYS["bias"])


@pytest.fixture
def x():
    return 2 * torch.randn(40, 4).masked_fill(torch.rand(40, 4) < 0.1, NAN)


@pytest.fixture(params=[None, 3.0], ids=["hard", "soft"])
def sharpness(request):
    return request.param


def tuned(sharpness):
    forest = made(sharpness=sharpness)
    for parameter in forest.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return forest


def test_the_output_is_that_of_the_arrays(x, sharpness):
    forest = made(sharpness=sharpness)
    assert_close(forest(x), by_definition(x, sharpness).float())
    apart = forest(x, per_tree=True)
    assert_close(apart.sum(1) + torch.tensor(ARRAYS["bias"]), forest(x))
    assert apart[:, 1].unique(dim=0).tolist() == [[0, 8]]


def test_on_each_back_end(target, x):
    """Zero lies above a subnormal threshold, which is how XGBoost's x < 0 arrives."""
    forest = made(threshold=[0.1, 0, -1e-45, 1])
    x[:8, 0] = 0
    forest.load_state_dict({"recoding": torch.tensor([[1, -9, -2, NAN], [1, 2, 9, 0]]).double()}, strict=False)
    moved, on_device = copy.deepcopy(forest).to(target.device), x.to(target.device)
    assert moved(on_device)[:8, 0].tolist() == [4.5] * 8
    found = moved.soften(on_device, 0.2)(on_device)
    found.square().sum().backward()
    with use_backend("reference"):
        expected = forest.soften(x, 0.2)(x)
        expected.square().sum().backward()
    assert_close(found.cpu(), expected, rtol=1e-4, atol=1e-4)
    for one, other in zip(moved.parameters(), forest.parameters()):
        assert_close(one.grad.cpu(), other.grad, rtol=0, atol=1e-4 * other.grad.abs().max().item())


@pytest.mark.parametrize("outputs", [1, 2])
def test_many_equal_leaves_add_up_as_in_a_large_random_forest(outputs):
    count = 3000 * outputs
    leaves, columns = np.full((count, 1), 1 / 3000), np.arange(count) % outputs
    out = AxisForest(1, [], [], ~np.arange(count), [], leaves, columns=columns)(torch.zeros(2, 3, 1))
    assert_close(out, torch.ones(2, 3, outputs), rtol=1e-5, atol=0)


def test_leaf_index_counts_from_the_left(sharpness):
    x = torch.tensor([[-1, 0, 2, 0], [-1, 1, 1, 0], [0, 2, NAN, 0], [-0.5, NAN, 0, 0]])
    assert made(sharpness=sharpness).leaf_index(x).tolist() == [[0, 0, 0], [1, 0, 1], [2, 0, 2], [0, 0, 0]]


def test_thresholds_stay_exact_through_every_dtype():
    forest = made().bfloat16().float()
    for dtype, on_left in [(torch.float32, np.nextafter(np.float32(0.1), np.float32(0))), (torch.float64, 0.1)]:
        x = torch.tensor([[-1, on_left, 0, 0]] * 2, dtype=dtype)
        x[1, 1] = x[1, 1].nextafter(x.new_ones(()))
        assert forest.to(dtype)(x)[:, 0].tolist() == [16.5, 1.5]


@pytest.mark.parametrize("batch", [(), (0,), (2, 0, 3), (2, 3)])
def test_leading_dimensions(batch, sharpness):
    forest, x = made(sharpness=sharpness), torch.randn(*batch, 4)
    assert forest(x).shape == (*batch, 2)
    assert forest(x, per_tree=True).shape == (*batch, 3, 2)
    assert forest.leaf_index(x).shape == (*batch, 3)


def test_gradients(x):
    forest = tuned(3.0).double()
    names, values = zip(*forest.named_parameters())

    def call(x, *values):
        return torch.func.functional_call(forest, dict(zip(names, values)), x)

    assert torch.autograd.gradcheck(call, (x[:6].nan_to_num(0.5).double().requires_grad_(), *values))
    forest(x.double()).sum().backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in values)


def test_per_row_gradients_through_torch_func(x):
    forest = tuned(3.0)
    parameters = dict(forest.named_parameters())
    gradient = torch.func.grad(lambda values, row: torch.func.functional_call(forest, values, row)[0])
    found = torch.func.vmap(gradient, (None, 0))(parameters, x[:3])
    assert_close([rows[1] for rows in found.values()], torch.autograd.grad(forest(x)[1, 0], list(parameters.values())))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sixteen_bits_and_autocast(x, sharpness, dtype):
    x = x.to(dtype)
    assert_close(made(sharpness=sharpness, dtype=dtype)(x), by_definition(x, sharpness).to(dtype))
    with torch.autocast("cpu", dtype):
        assert_close(made(sharpness=sharpness)(x), by_definition(x, sharpness).float())


def test_copies_give_the_same_output(x, sharpness):
    forest, model = tuned(sharpness), nn.Sequential(AxisForest.empty(4, 2))
    parameters = list(model.parameters())
    assert not model(x).any()
    model.load_state_dict(nn.Sequential(forest).state_dict())
    assert all(before is after for before, after in zip(parameters, model.parameters(), strict=True))
    other_kind = made(sharpness=None if sharpness else 1.0)
    other_kind.load_state_dict(forest.state_dict())
    loaded = AxisForest.from_state_dict(forest.state_dict())
    for other in [model[0], other_kind, loaded, copy.deepcopy(forest), pickle.loads(pickle.dumps(forest))]:
        assert torch.equal(other(x), forest(x))
        assert repr(other) == repr(forest)
        other.load_state_dict(AxisForest.empty(4, 2).state_dict())
        assert not other(x).any()
    assert forest(x).all()


def test_state_dict_keys_are_those_of_saved_models(tmp_path, x):
    safetensors = pytest.importorskip("safetensors.torch")
    forest = tuned(3.0)
    assert set(forest.state_dict()) == {
        *("shift", "log_sharpness", "leaves", "bias", "origin", "spread", "scale", "sizes", "recoding"),
        *("feature", "child", "roots", "columns", "gap_left", "category_counts", "category_ids"),
    }
    safetensors.save_file(forest.state_dict(), tmp_path / "forest")
    assert torch.equal(AxisForest.from_state_dict(safetensors.load_file(tmp_path / "forest"))(x), forest(x))


@pytest.mark.parametrize("assign", [False, True])
def test_meta_device_then_load(x, assign):
    forest = tuned(3.0)
    with torch.device("meta"):
        other = made()
        assert other(torch.empty(7, 4)).shape == (7, 2)
    if not assign:
        other.to_empty(device="cpu")
    other.load_state_dict(forest.state_dict(), assign=assign)
    assert torch.equal(other(x), forest(x))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("child", [[1, ~2], [0, ~1], [~4, 3], [~5, ~6]], "cycle"),
        ("child", [[1, ~2], [~0, 9], [~4, 3], [~5, ~6]], "must be from"),
        ("child", [[1, ~2], [~1, ~0], [~4, 3], [~5, ~6]], "left to right"),
        ("feature", [0, 1, 4, 1], "below in_features"),
        ("feature", [0, -1, 2, 1], "must be from 0"),
        ("columns", [0, 1, 2], "bias must have shape"),
        ("category_counts", [[2, 3]], "add up"),
        ("category_counts", [[4, 2]], "splits from 0 to 3"),
        ("leaves", [[0]] * 6, "leaves must have shape"),
        ("shift", [0] * 5, "shift must have shape"),
        ("origin", [0, NAN, 0, 0], "NaN"),
        ("spread", [0, -1, 0, 0], "spread must be"),
        ("recoding", [[4, 0, 1, 0]], "recoding must hold"),
        ("recoding", [[1, 0, 2, 0], [1, 1, 3, 0]], "recoding must hold"),
        ("sizes", [5, 2], "maps 5 features to 2, and this one 4 to 2"),
    ],
)
def test_a_malformed_state_is_refused_and_changes_nothing(x, name, value, message):
    forest, state = tuned(3.0), made().state_dict()
    before = forest(x)
    with pytest.raises(ValueError, match=message):
        forest.load_state_dict(state | {name: torch.tensor(value, dtype=state[name].dtype)})
    assert torch.equal(forest(x), before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"in_features": 2}, "below in_features = 2, got 2"),
        ({"roots": [2, ~3, 0]}, "cycle"),
        ({"threshold": [0, 0, NAN, 0]}, "NaN"),
        ({"threshold": [0]}, "threshold must have shape"),
        ({"leaves": [1] * 7}, "leaves must have shape"),
        ({"bias": [0, INF]}, "must be finite"),
        ({"bias": [0, 1e7], "dtype": torch.float16}, "float16 cannot hold"),
        ({"sharpness": 0}, "sharpness must be above 0"),
    ],
)
def test_bad_arrays_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        made(**changes)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.zeros(7, 5), r"x must have shape \[..., in_features\] = \[..., 4\]"),
        (torch.zeros(7, 4, dtype=torch.long), "x must have a floating dtype"),
        (np.zeros((7, 4)), "x must be a Tensor"),
        (torch.zeros(7, 4, dtype=torch.float64), r"x must have the dtype of the layer.*\.double\(\)"),
    ],
)
def test_bad_input_is_named(x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        made()(x)


def test_a_layer_loaded_and_softened_in_inference_mode_can_be_trained(x):
    forest = AxisForest.empty(4, 2)
    with torch.inference_mode():
        forest.load_state_dict(made().state_dict())
        expected = forest.soften(x)(x)
        assert_close(AxisForest.from_state_dict(forest.state_dict())(x), expected)
    forest(x).sum().backward()
    assert all(parameter.grad.any() for parameter in forest.parameters())


def test_hardening_keeps_the_tuned_thresholds(x):
    forest = tuned(3.0)
    hard = one_path(forest)
    assert (forest.soft, hard.soft, hard.sharpness) == (True, False, None)
    assert torch.equal(hard.threshold, forest.threshold)
    forest.log_sharpness.data += 30
    assert_close(hard(x), forest(x))


def test_rules():
    assert made().rules(names=["age", "income", "town", "unused"]).splitlines() == [
        "if age <= -0.5:",
        "    if income < 0.1 or missing:",
        "        out[0] += 16",
        "    else:",
        "        out[0] += 1",
        "else:",
        "    out[0] += 4",
    ]
    assert made(threshold=[0, 0, -1e-45, 0]).rules().startswith("if x[0] < 0:")
    assert made().rules(1) == "out[1] += 8"
    assert made(sharpness=4.0).rules(2).splitlines()[:3] == [
        "if x[2] in {0, 2}:",
        "    out[1] += 64",
        "elif x[1] <= 1:  # soft, over 0.25",
    ]
    with pytest.raises(IndexError, match="tree must be from 0 to 2"):
        made().rules(3)
    with pytest.raises(ValueError, match="names must have in_features = 4 entries"):
        made().rules(names=["age"])


def test_compile_and_export(x, sharpness):
    forest, other = tuned(sharpness), torch.randn(9, 4)
    forest.load_state_dict({"recoding": torch.tensor([[0, -9, -1, NAN], [0, 0, 1, -2]]).double()}, strict=False)
    torch.compiler.reset()
    compiled = torch.compile(forest, backend="aot_eager", fullgraph=True, dynamic=True)
    program = torch.export.export(forest, (other,), dynamic_shapes=({0: torch.export.Dim("batch")},)).module()
    compiled(other)
    for module in (compiled, program):
        with torch.compiler.set_stance("fail_on_recompile"):
            found, expected = module(x), forest(x)
        assert_close(found, expected)
        assert_close(
            torch.autograd.grad(found.sum(), module.leaves), torch.autograd.grad(expected.sum(), forest.leaves)
        )


def test_onnx(x, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    forest, path = tuned(3.0).eval(), tmp_path / "forest.onnx"
    forest.load_state_dict({"recoding": torch.tensor([[0, -9, -1, NAN], [0, 0, 1, -2]]).double()}, strict=False)
    torch.onnx.export(forest, (x[:7],), path, input_names=["x"], dynamic_shapes=({0: torch.export.Dim("batch")},))
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(found), forest(x))
