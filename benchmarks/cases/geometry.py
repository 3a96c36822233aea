"""Transforms, warps, rasterization, pose and density."""

from functools import partial

import torch
from torch import Tensor

import grabtorch as g
from cases.base import FACE_SIZE, Case, Cases, generate_meshes, render_faces, triangulate_points


def _rasterize(vertices: Tensor, triangles: Tensor, size: tuple[int, int] = FACE_SIZE) -> Tensor:
    return g.rasterize(vertices, triangles, size).barycentric


def build_operator_cases(device: torch.device | str) -> Cases:
    faces = render_faces()
    points, eyes = faces.crop_landmarks, g.eye_centres(faces.landmarks)
    triangles = triangulate_points(g.mean_shape())
    fragments = g.rasterize(points, triangles, FACE_SIZE)
    triangles, mean_points = triangles.to(device), points.mean(0).to(device)
    head = g.Head(*(x.to(device) for x in g.generic_head()))
    build_backward_case = partial(Case, has_backward=True)
    return {
        "warp_affine": Case(
            lambda x, m: g.warp_affine(x, m, FACE_SIZE), (faces.images, faces.matrices)
        ),
        "warp_piecewise": build_backward_case(
            lambda x, p: g.warp_piecewise(x, p, mean_points, triangles), (faces.crops / 255, points)
        ),
        "rasterize": build_backward_case(partial(_rasterize, triangles=triangles), (points,)),
        "interpolate": build_backward_case(
            lambda p, *f: g.interpolate(p, triangles, g.Fragments(*f)), (points, *fragments)
        ),
        "boxes_around": Case(lambda p: g.boxes_around(p, 4, 6), (points,)),
        "similarity_from_eyes": build_backward_case(
            g.similarity_from_eyes, (eyes, g.eye_centres(points))
        ),
        "fit_similarity": build_backward_case(g.fit_similarity, (faces.landmarks, points)),
        "transform_points": build_backward_case(
            g.transform_points, (faces.matrices, faces.landmarks)
        ),
        "fit_pose": build_backward_case(
            lambda p: g.fit_pose(p[:, :10], head.points).angles, (points,)
        ),
        "euler_matrix": build_backward_case(g.euler_matrix, (faces.pose.angles,)),
        "project_points": build_backward_case(
            lambda a: g.project_points(head.vertices, a), (faces.pose.angles,)
        ),
        "visible_points": Case(
            lambda p, v: g.visible_points(p, v, head.triangles, FACE_SIZE),
            (faces.grid_points, faces.vertices),
            tolerance=0.01,
        ),
        "mesh_density": Case(lambda p: g.mesh_density(p, FACE_SIZE), (faces.grid_points,)),
        "mesh_density, soft": build_backward_case(
            lambda p: g.mesh_density(p, FACE_SIZE, temperature=2.0), (faces.grid_points,)
        ),
    }


def build_size_cases(device: torch.device | str) -> Cases:
    cases, large_size = {}, (1500, 1300)
    for count in (100, 3400):
        vertices, triangles = generate_meshes(count, 32)
        function = partial(_rasterize, triangles=triangles.to(device))
        cases[f"rasterize, {count:,} triangles"] = Case(function, (vertices,), batch_sizes=(1, 32))
        vertices, triangles = generate_meshes(count, 1, large_size)
        function = partial(_rasterize, triangles=triangles.to(device), size=large_size)
        cases[f"rasterize, {count:,} triangles, 1300×1500"] = Case(
            function, (vertices,), batch_sizes=(1,), tolerance=None
        )
    target, triangles = generate_meshes(100, 32)
    cases["warp_piecewise, 100 triangles per image"] = Case(
        partial(g.warp_piecewise, triangles=triangles.to(device)),
        (render_faces().crops / 255, target + torch.randn_like(target), target),
        batch_sizes=(32,),
    )
    return cases
