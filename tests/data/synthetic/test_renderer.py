import torch

from grabtorch import RenderedFaces, View, eye_centres, fit_pose, generic_head


def test_points_match_the_rendered_eyes_and_the_pose():
    view, angles = View(yaw=30, pitch=-10, roll=12, blur=0), []
    for person in range(12):
        image, points = RenderedFaces().render(person, view)
        for x, y in eye_centres(points).round().long():
            assert image[y - 1 : y + 2, x - 1 : x + 2].min() < 0.3 * image[y, x - 7 : x + 8].max()
        angles.append(fit_pose(points, generic_head().points).angles.rad2deg())
    torch.testing.assert_close(
        torch.stack(angles).mean(0), torch.tensor(view[:3]).float(), atol=4, rtol=0
    )


def test_light_azimuth_selects_the_brighter_side():
    left, right = (RenderedFaces().render(0, View(light_azimuth=a))[0].float() for a in (-60, 60))
    assert (right - left)[:, 100:].mean() > 5 > -5 > (right - left)[:, :76].mean()
