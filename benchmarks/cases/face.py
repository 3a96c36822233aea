"""Face alignment, face points, piecewise scales, mesh cues and landmark fitting."""

from functools import partial

import torch

import grabtorch as g
from cases.base import FACE_SIZE, Case, Cases, render_faces


def build_operator_cases(device: torch.device | str) -> Cases:
    faces = render_faces()
    images, landmarks, points = faces.images, faces.landmarks, faces.crop_landmarks
    eyes, nose = g.eye_centres(landmarks), g.nose_centre(landmarks)
    tertile_scales = g.PiecewiseScales(FACE_SIZE).fit(points)
    smoothed_scales = g.PiecewiseScales(FACE_SIZE, rule="continuous", smooth=4).fit(points)
    landmarker = g.load_landmarker().to(device)
    build_backward_case = partial(Case, has_backward=True)
    return {
        "align_faces": Case(lambda x, e: g.align_faces(x, e)[0], (images, eyes)),
        "align_faces, float": build_backward_case(
            lambda x, e: g.align_faces(x, e)[0], (images / 255, eyes)
        ),
        "align_landmarks": Case(lambda x, p: g.align_landmarks(x, p)[0], (images, landmarks)),
        "normalize_pose": Case(lambda x, p: g.normalize_pose(x, p)[0], (images, landmarks)),
        "PiecewiseScales": Case(tertile_scales.to(device), (points,)),
        "PiecewiseScales, smoothed": build_backward_case(smoothed_scales.to(device), (points,)),
        "LandmarkRegions": Case(g.LandmarkRegions(["pupil", "mouth"]).to(device), (points,)),
        "eye_centres": build_backward_case(g.eye_centres, (landmarks,)),
        "nose_centre": build_backward_case(g.nose_centre, (landmarks,)),
        "estimate_roll": build_backward_case(g.estimate_roll, (eyes,)),
        "estimate_yaw": build_backward_case(g.estimate_yaw, (eyes, nose)),
        "fit_to_eyes": build_backward_case(
            lambda v, e: g.fit_to_eyes(v, v[:, 900:921:20], e), (faces.vertices, eyes)
        ),
        "MeshCues": Case(g.MeshCues(FACE_SIZE).to(device), (points,), tolerance=0.01),
        # Hard codes amplify the rounding differences of a warp.
        "load_landmarker, a fit": Case(
            lambda x, p: landmarker(x, p).landmarks, (images, landmarks), tolerance=0.005
        ),
    }
