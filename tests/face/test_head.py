import pytest
import torch
import trimesh

from grabtorch import generic_head, load_head


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl", "glb"])
def test_saved_head_round_trips(tmp_path, suffix):
    head = generic_head()
    stored = trimesh.Trimesh(
        head.vertices.numpy() * [7, -7, -7] + 3, head.triangles.numpy(), process=False
    )
    stored.export(tmp_path / f"head.{suffix}")
    loaded = load_head(tmp_path / f"head.{suffix}")
    torch.testing.assert_close(
        loaded.vertices[loaded.triangles], head.vertices[head.triangles], atol=0.02, rtol=0
    )
    torch.testing.assert_close(loaded.points, head.points, atol=0.02, rtol=0)


def add_ellipsoids(path, centre, radii):
    """Writes the generic head with an ellipsoid at `centre` and at its mirror image."""
    head, sphere = generic_head(), trimesh.creation.icosphere(2)
    parts = [trimesh.Trimesh(head.vertices.numpy(), head.triangles.numpy(), process=False)]
    for side in (1, -1):
        vertices = (sphere.vertices * radii + centre) * [side, 1, 1]
        parts.append(trimesh.Trimesh(vertices, sphere.faces, process=False))
    trimesh.util.concatenate(parts).apply_scale([63, -63, -63]).export(path)
    return path


@pytest.mark.parametrize(
    ("centre", "radii"),
    [
        pytest.param((1.25, 0.2, 1.1), (0.15, 0.5, 0.25), id="ears"),
        pytest.param((1.5, 0.2, 0.9), (0.45, 0.5, 0.3), id="protruding ears"),
        pytest.param((0.5, -1.0, 1.3), (1.3, 1.0, 1.2), id="hair"),
        pytest.param((1.8, 3.2, 1.5), (1.8, 0.6, 0.9), id="shoulders"),
    ],
)
def test_parts_around_the_face_do_not_move_the_estimated_points(tmp_path, centre, radii):
    head, loaded = generic_head(), load_head(add_ellipsoids(tmp_path / "a.ply", centre, radii))
    # Vertices are normalized by the estimated eyes, so they show an error in scale or position.
    assert (loaded.vertices[: len(head.vertices)] - head.vertices).norm(dim=1).max() < 0.05
    assert (loaded.points - head.points).norm(dim=1).max() < 0.05


@pytest.mark.parametrize("centre", [(0, -1.0, 0.2), (0, 3.2, 0.2)], ids=["hat", "chest"])
def test_part_in_front_of_the_nose_gives_an_error_that_asks_for_points(tmp_path, centre):
    with pytest.raises(ValueError, match="pass points"):
        load_head(add_ellipsoids(tmp_path / "a.ply", centre, (1.4, 0.3, 1.3)))


@pytest.mark.parametrize("axes", [(1, -1, -1), (-1, -1, 1), (-1, 1, -1)])
def test_only_a_head_that_faces_z_with_y_up_is_accepted(tmp_path, axes):
    head = generic_head()
    trimesh.Trimesh(head.vertices.numpy() * axes, head.triangles.numpy()).export(tmp_path / "a.ply")
    if axes == (1, -1, -1):
        torch.testing.assert_close(load_head(tmp_path / "a.ply").points, head.points)
    else:
        with pytest.raises(ValueError, match="orient the head"):
            load_head(tmp_path / "a.ply")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v 0 0 0\nv 1 0 0\nv 0 1 0\n", "has no faces"),
        ("", "has no faces"),
        ("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 9\n", "cannot read mesh|vertex index"),
        ("v 0 0 nan\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "NaN"),
        ("v 0 0 1\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "no face was found"),
    ],
)
def test_invalid_mesh_error_names_the_file(tmp_path, text, message):
    (tmp_path / "bad.obj").write_text(text)
    with pytest.raises(ValueError, match=message) as error:
        load_head(tmp_path / "bad.obj")
    assert "bad.obj" in str(error.value)


def test_estimated_points_are_near_the_annotated_ones_on_a_real_mesh(real_data):
    path = real_data / "mesh" / "canonical_face_model.obj"
    expected = load_head(path, [33, 133, 362, 263, 98, 327, 61, 291, 0, 17])
    actual = load_head(path)
    assert (len(expected.vertices), len(expected.triangles)) == (468, 898)
    assert (expected.vertices - actual.vertices).norm(dim=1).mean() < 0.15
    assert (expected.points - actual.points)[:, :2].norm(dim=1).mean() < 0.06
