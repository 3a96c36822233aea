"""What each feature op becomes in an ONNX graph: its tensor-op definition, with no value check."""

import torch
from torch import Tensor

from grabtorch._core.dtypes import get_result_dtype
from grabtorch.features import definition, lighting
from grabtorch.features.arguments import CodeArguments, PoolingArguments
from grabtorch.features.local_binary_pattern import compute_reference_labels


def _compute_codes(code: CodeArguments) -> Tensor:
    planes = [
        torch.where(is_invalid[:, None, None], 0, codes.int())
        for codes, is_invalid in definition.iterate_codes(code)
    ]
    return torch.stack(planes, 1).byte()


def _compute_hard_histograms(code: CodeArguments, pooling: PoolingArguments) -> Tensor:
    dtype = get_result_dtype(code.images.dtype)
    histograms = [
        definition.pool_codes(codes, pooling, dtype).masked_fill(flags[:, None, None], torch.nan)
        for codes, flags in definition.iterate_codes(code)
    ]
    return torch.stack(histograms, 1)


def _pool_codes(codes: Tensor, pooling: PoolingArguments) -> Tensor:
    dtype = torch.float32 if pooling.mask is None else pooling.mask.dtype
    return definition.pool_codes(codes, pooling, dtype)


DEFINITIONS = {
    "compute_box_sum": definition.compute_box_sum,
    "compute_hard_codes": _compute_codes,
    "compute_hard_histograms": _compute_hard_histograms,
    "compute_ring_labels": compute_reference_labels,
    "compute_second_derivative": lighting.compute_reference_derivative,
    "compute_self_quotient": lighting.compute_reference_quotient,
    "compute_soft_bits": definition.compute_soft_bits,
    "compute_soft_histograms": lambda *args: (definition.compute_soft_histograms(*args), None),
    # As on a GPU, a NaN pixel invalidates its image even if no counted code reads it.
    "find_unread_pixels": lambda code, *_: torch.zeros_like(code.images, dtype=torch.bool),
    "pool_codes": _pool_codes,
}
"""By op name, with the op's parameters."""
