"""Labelled pairs of image indices."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


class TooFewPairsError(ValueError):
    """There are too few matched or mismatched pairs for a fit."""


def _to_tensor(name: str, values: Tensor | ArrayLike) -> Tensor:
    if isinstance(values, Tensor):
        return values
    try:
        return torch.from_numpy(np.array(values, np.float64))  # any dtype, byte order and strides
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error


@dataclass(frozen=True)
class Pairs:
    """Pairs of images, and whether each is matched: of one identity or class.

    Args:
        photos: `(P, 2)` image indices. A tensor, NumPy array or list; stored as int64.
        same: `(P,)`, true or 1 for a matched pair and false or 0 for a mismatched one. A tensor,
            NumPy array or list of any numeric dtype; stored as bool.

    Raises:
        ValueError: If a shape is wrong, an index is not a non-negative integer, or `same` has a
            value other than 0 and 1.

    Examples:
        >>> pairs = Pairs(torch.tensor([[4, 9], [4, 2]]), torch.tensor([True, False]))
        >>> pairs[~pairs.same].photos.tolist()
        [[4, 2]]
    """

    photos: Tensor
    same: Tensor

    def __post_init__(self) -> None:
        photos, same = _to_tensor("photos", self.photos), _to_tensor("same", self.same)
        photos = photos.reshape(0, 2) if photos.shape == (0,) else photos
        if same.ndim != 1 or photos.shape != (len(same), 2):
            raise ValueError(
                "photos and same must have shapes (P, 2) and (P,), "
                f"got {tuple(photos.shape)} and {tuple(same.shape)}"
            )
        if same.dtype != torch.bool and len(invalid := same[(same != 0) & (same != 1)]):
            raise ValueError(f"same must contain only 0 and 1, got {invalid[0].item()}")
        indices = photos.long()
        # On a GPU, int64 indices are not checked, since that would synchronize each batch.
        if photos.is_cpu or photos.dtype != torch.int64:
            is_invalid = (indices < 0) | (indices.to(photos.dtype) != photos)
            if is_invalid.any():
                value = photos[is_invalid][0].item()
                raise ValueError(f"photos must contain non-negative integers, got {value}")
        object.__setattr__(self, "photos", indices)
        object.__setattr__(self, "same", same.bool())

    def __len__(self) -> int:
        return len(self.same)

    def __getitem__(self, index: Tensor | slice) -> Self:
        subset = copy.copy(self)  # already validated
        vars(subset).update(photos=self.photos[index], same=self.same[index])
        return subset

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenates pairs.

        Args:
            parts: One or more sets of pairs of the same images.

        Returns:
            All pairs, in order.
        """
        return cls(torch.cat([p.photos for p in parts]), torch.cat([p.same for p in parts]))

    def reindex(self) -> tuple[Tensor, Self]:
        """Numbers the images that the pairs use from 0.

        Returns:
            The sorted indices of those images, and pairs that index into them, on the CPU.
        """
        indices, positions = self.photos.cpu().unique(return_inverse=True)
        return indices, type(self)(positions, self.same.cpu())

    def split(self, shares: Sequence[int]) -> list[Self]:
        """Splits matched and mismatched pairs into consecutive runs, which keeps folds together.

        Args:
            shares: The relative sizes of the parts.

        Returns:
            One set of pairs for each share.

        Raises:
            ValueError: If there are fewer than `sum(shares)` matched or mismatched pairs.
        """
        self.check_trainable()
        kinds, total = [kind.nonzero()[:, 0] for kind in (self.same, ~self.same)], sum(shares)
        if min(map(len, kinds)) < total:
            raise TooFewPairsError(
                f"pairs must contain at least {total} matched and {total} mismatched pairs for "
                f"split ratios {tuple(shares)}, got {len(kinds[0])} and {len(kinds[1])}"
            )
        ends = torch.tensor(shares[:-1]).cumsum(0)
        runs = [kind.tensor_split(ends * len(kind) // total) for kind in kinds]
        return [self[torch.cat(run)] for run in zip(*runs, strict=True)]

    def check_trainable(self) -> None:
        """Raises `ValueError` unless there are both matched and mismatched pairs."""
        for kind, is_present in (("matched", self.same.any()), ("mismatched", not self.same.all())):
            if not is_present:
                raise TooFewPairsError(
                    f"cannot train: the {len(self)} pairs include no {kind} pairs"
                )
