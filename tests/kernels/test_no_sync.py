import gpu_budget
import pytest
import torch
from gpu_counter import count_on_gpu, count_on_meta

import grabtorch as g
from grabtorch.face.pose import estimate_thesis_angles

pytest.importorskip("triton")
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")


@pytest.mark.parametrize(
    ("device_type", "count"),
    [("meta", count_on_meta), pytest.param("cuda", count_on_gpu, marks=requires_gpu)],
)
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        pytest.param(lambda x: x.mT[1:].unsqueeze(0), (0, 0, 0), id="views"),
        pytest.param(lambda x: x * 2 + 1, (2, 0, 0), id="ATen ops"),
        pytest.param(g.pool_codes, (1, 0, 0), id="Triton kernel"),
        pytest.param(lambda x: bool(x[0, 0]), (1, 1, 0), id="item"),
        pytest.param(lambda x: x.tolist(), (1, 1, 0), id="tolist"),
        pytest.param(lambda x: x + x.new_tensor([1]), (2, 1, 1), id="new_tensor"),
        pytest.param(lambda x: x[[0, 2]], (2, 1, 1), id="list index"),
        pytest.param(
            lambda x: torch.ones(2).to(x.device, non_blocking=True), (1, 0, 1), id="async copy"
        ),
    ],
)
def test_counter_detects_launches_synchronizations_and_copies(
    device_type, count, function, expected
):
    codes = torch.zeros(16, 16, dtype=torch.uint8, device=device_type)
    assert count(lambda: function(codes)).totals == expected


def test_every_operator_is_within_its_budget():
    cases = gpu_budget.build_cases(torch.device("meta"))
    assert cases.keys() >= gpu_budget.MAX_LAUNCHES.keys()
    counts = {name: gpu_budget.count_case(case) for name, case in cases.items()}
    assert {k: v.totals for k, v in counts.items() if not gpu_budget.is_within_budget(k, v)} == {}


@pytest.fixture
def unchecked_device(monkeypatch):
    """A GPU, or else the CPU with the value checks that a GPU cannot run disabled."""
    if torch.cuda.is_available():
        return "cuda"
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda _: False), raising=False)
    return "cpu"


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: g.estimate_roll(x[:, :2, :2]), id="estimate_roll"),
        pytest.param(lambda x: g.estimate_yaw(x[:, 1:3, :2], x[:, 0, :2]), id="estimate_yaw"),
        pytest.param(
            lambda x: estimate_thesis_angles(x[:, 1:3, :2], x[:, 0, :2], saturate=True)[:, 0],
            id="saturated",
        ),
        pytest.param(lambda x: g.fit_pose(x[..., :2], x[0].flip(0)).angles, id="fit_pose, points"),
        pytest.param(lambda x: g.fit_pose(x[0, :, :2], x.flip(1)).shift, id="fit_pose, model"),
        pytest.param(lambda x: g.fit_pose(x[0, :, :2], x[0], x[..., 1]).scale, id="weights"),
        pytest.param(lambda x: g.project_points(x, x[0, 0])[:, 0], id="project_points"),
        pytest.param(lambda x: g.project_points(x[0], x[:, 0]), id="project_points, angles"),
        pytest.param(lambda x: g.fit_to_eyes(x[0], x[0, :2], x[:, :2, :2]), id="fit_to_eyes"),
        pytest.param(lambda x: g.mesh_density(x, (8, 8), (2, 2)), id="mesh_density"),
        pytest.param(lambda x: g.mesh_density(x, (8, 8), temperature=1), id="soft mesh_density"),
    ],
)
def test_non_finite_coordinate_gives_nan_for_its_item_only(unchecked_device, function, value):
    points = 8 * torch.rand(2, 6, 3, device=unchecked_device)
    expected = function(points)
    points[1, 0, 1] = value
    actual = function(points)
    torch.testing.assert_close(actual[0], expected[0])
    assert actual[1].isnan().all()


def test_degenerate_input_gives_nan(unchecked_device):
    points, model = (torch.rand(5, 4, n, device=unchecked_device) for n in (2, 3))
    weights = torch.ones(5, 4, device=unchecked_device)
    points[1], model[2], weights[3, :2], weights[4, 0] = 1, model[2, :, :1].clone(), 0, -0.1
    assert g.fit_pose(points, model, weights).scale.isnan().tolist() == [False] + 4 * [True]
    assert g.estimate_roll(points[:2, :2]).isnan().tolist() == [False, True]
    unfitted = g.PiecewiseScales((8, 8)).to(unchecked_device)
    assert unfitted(g.mean_shape()[None].to(unchecked_device) + 4).isnan().all()
