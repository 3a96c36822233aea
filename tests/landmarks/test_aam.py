import torch

from grabtorch import fit_similarity, load_landmarker, transform_points
from grabtorch.face.points import compute_point_errors
from grabtorch.geometry.transforms import invert_affine
from grabtorch.landmarks.aam import AAM


def test_fitted_model_reduces_the_error_on_held_out_people(rendered):
    aam, images, expected = AAM(), rendered.images[64:], rendered.shapes[64:]
    aam.fit(rendered.images[:64], rendered.shapes[:64])
    initial = aam.shape.align_mean_shape(expected) + torch.tensor([3.5, -3.0])
    initial_error = compute_point_errors(initial, expected).mean()
    assert compute_point_errors(aam(images, initial), expected).mean() < 0.6 * initial_error


def test_derived_buffers_follow_the_state_dict_and_dtype(rendered):
    images, initial = rendered.images[:3], rendered.shapes[:3] + 2
    fitted, loaded = AAM(), load_landmarker().aam
    fitted.fit(rendered.images[:24], rendered.shapes[:24])
    expected = fitted(images, initial)
    assert (loaded(images, initial) - expected).abs().max() > 0.1
    loaded.load_state_dict(fitted.state_dict())
    assert torch.equal(loaded(images, initial), expected)
    actual = loaded.double()(images.double() / 255, initial.double())
    torch.testing.assert_close(actual, expected.double(), atol=0.1, rtol=0)


def test_level_matches_the_explicit_gauss_newton_step(monkeypatch):
    monkeypatch.setattr("grabtorch.landmarks.aam._ITERATION_COUNT", 1)
    aam = load_landmarker().aam
    model, level, directions = aam.shape, aam.levels[1], torch.randn(3, 2, 84, 84)
    shapes = model.mean + 0.03 * torch.randn(3, 68, 2) + 0.1
    error = level.extract_appearance(directions, shapes).flatten(1)[:, level.inside] - level.mean
    to_image, prior = fit_similarity(model.mean, shapes), 1.5 / model.deviations**2
    parameters = model.encode(transform_points(invert_affine(to_image), shapes))
    hessian = level.descent @ level.descent.T + prior.diag()
    update = torch.linalg.solve(hessian, (error @ level.descent.T + prior * parameters).T).T
    expected = transform_points(to_image, model.decode(parameters - update))
    torch.testing.assert_close(level.refine_shapes(directions, shapes), expected, atol=1e-5, rtol=0)
