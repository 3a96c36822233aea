"""OpenCV, scikit-image and ptlbp. Each is imported only when its baseline is built."""

import numpy as np
import torch
from cases.base import FACE_SIZE, Case
from harness import Call

from baselines.plain_torch import NEIGHBOURS, compute_region_indices


def build_opencv_lbph(case: Case) -> Call:
    import cv2

    cv2.setNumThreads(1)
    images, labels = list(case.inputs[0].numpy()), np.arange(len(case.inputs[0]))
    return lambda: cv2.face.LBPHFaceRecognizer_create().train(images, labels)


def build_opencv_polygons(case: Case) -> Call:
    """Writes each pixel's triangle index, but neither barycentric weights nor depth."""
    import cv2

    cv2.setNumThreads(1)
    corners = case.inputs[0][:, case.function.keywords["triangles"]]
    meshes = [list(mesh) for mesh in corners.round().int().numpy()]

    def fill_polygons() -> None:
        for polygons in meshes:
            indices = np.full(FACE_SIZE, -1, np.int32)
            for index, polygon in enumerate(polygons):
                cv2.fillConvexPoly(indices, polygon, index)

    return fill_polygons


def build_skimage_lbp(case: Case) -> Call:
    from skimage.feature import local_binary_pattern

    (images,) = case.inputs
    bin_offsets = 256 * compute_region_indices(images).numpy()

    def compute_histograms() -> None:
        for image in images.numpy():
            codes = local_binary_pattern(image, 8, 1).astype(np.intp)
            np.bincount(bin_offsets + codes.ravel(), minlength=64 * 256)

    return compute_histograms


def build_skimage_codes(case: Case) -> Call:
    from skimage.feature import local_binary_pattern

    images = case.inputs[0].numpy()
    return lambda: [local_binary_pattern(image, **case.function.keywords) for image in images]


def build_skimage_warp(case: Case) -> Call:
    from skimage.transform import PiecewiseAffineTransform, warp
    from threadpoolctl import threadpool_limits

    @threadpool_limits.wrap(1)  # the estimate calls LAPACK
    def warp_images() -> None:
        for image, source, target in zip(*(x.numpy() for x in case.inputs), strict=True):
            warp(image, PiecewiseAffineTransform.from_estimate(target, source), order=1)

    return warp_images


def build_ptlbp_layer() -> torch.nn.Module:
    from ptlbp import DiffLBP

    return DiffLBP([[dx, dy] for dy, dx in NEIGHBOURS], comparisson="simple")


def build_ptlbp(case: Case) -> Call:
    return Case(build_ptlbp_layer(), (case.inputs[0][:, None],), has_backward=True).run
