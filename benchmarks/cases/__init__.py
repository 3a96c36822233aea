"""The only list of benchmark cases. They use exported names only, so any version can run them."""

import functools

import torch

from cases import descriptors, face, features, geometry, models, networks
from cases.base import Cases

# Each group is one table of docs/speed.md.
GROUPS = {
    "operators": [
        module.build_operator_cases
        for module in (features, geometry, face, descriptors, models, networks)
    ],
    "options": [features.build_option_cases],
    "sizes": [features.build_size_cases, geometry.build_size_cases],
    "methods": [models.build_method_cases],
}
# Types, tables, loaders and training, which commands.py covers.
EXPORTS_WITHOUT_CASE = {
    *("FACE_POINTS", "LANDMARKS", "Fragments", "Head", "NoFaceError", "Pairs", "Pose", "View"),
    *("generic_head", "grid_boxes", "mean_shape", "shoot_grid", "RenderedFaces", "FeatureFile"),
    *("load_head", "load_lfw", "load_pairs", "load_people", "read_image", "read_points"),
    *("FaceDetector", "FaceFinder", "Recognizer", "PairDataModule", "ScaleLearner", "fit_metric"),
    *("Gallery", "PoorImageError", "plot_scale_weights", "sample_pairs", "save_model"),
    *("KernelClassifier", "TextureDescriptor"),  # textures.py measures these
}


@functools.cache
def build_cases(group: str, device: torch.device | str = "cpu") -> Cases:
    """Returns the cases of `group`. Their inputs are computed on the CPU, so `device` may be meta.

    The name of an operator's case starts with the exported name, up to the first comma.
    """
    torch.manual_seed(0)
    return {name: case for build in GROUPS[group] for name, case in build(device).items()}
