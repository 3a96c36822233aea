"""Learnable weights over scales and regions."""

import torch
from torch import Tensor, nn

from grabtorch._core.arrays import TensorLike, to_floats, to_tensor

_GATE_WIDTH = 16


class ScaleWeights(nn.Module):
    r"""Learnable weights for each scale and region of `(..., S, R, bins)` histograms.

    $$h'_{sr} = h_{sr} \sqrt{S \, w_{sr} \, v_r}, \quad \sum_s w_{sr} = 1, \quad \sum_r v_r = R$$

    $w$ is `weights` and $v$ is `importance`. With the square root, a histogram's term in a squared
    distance or a dot product is proportional to its weight. The layer starts as the identity.

    Args:
        num_scales: S.
        num_regions: R.
        num_cues: If positive, `gate` is a small network that shifts the logits of $w$ and $v$ from
            this many conditioning features per region, such as those of `MeshCues`.

    Examples:
        >>> layer = ScaleWeights(2, 1).requires_grad_(False)
        >>> layer.scale_logits += torch.tensor([[1.0], [7.0]]).log()
        >>> layer.weights.flatten(), layer(torch.ones(2, 1, 1)).flatten().square()
        (tensor([0.1250, 0.8750]), tensor([0.2500, 1.7500]))
    """

    def __init__(self, num_scales: int, num_regions: int, num_cues: int = 0) -> None:
        super().__init__()
        # The first term is shared, so it receives the gradients of all regions.
        self.scale_logits = nn.Parameter(torch.zeros(num_scales, 1))
        self.local_logits = nn.Parameter(torch.zeros(num_scales, num_regions))
        self.region_logits = nn.Parameter(torch.zeros(num_regions))
        self.gate = None
        if num_cues:
            output = nn.Linear(_GATE_WIDTH, num_scales + 1, bias=False)
            nn.init.zeros_(output.weight)
            self.gate = nn.Sequential(nn.Linear(num_cues, _GATE_WIDTH), nn.Tanh(), output)

    @property
    def weights(self) -> Tensor:
        """`(S, R)`: each region's weights over the scales, which sum to 1, before any gate."""
        return (self.scale_logits + self.local_logits).softmax(0)

    @property
    def importance(self) -> Tensor:
        """`(R,)`: each region's importance, with a mean of 1, before any gate."""
        return self.region_logits.softmax(0) * len(self.region_logits)

    def forward(self, histograms: TensorLike, cues: TensorLike | None = None) -> Tensor:
        """Applies the weights.

        Args:
            histograms: `(..., S, R, bins)`.
            cues: `(..., R, num_cues)` if the layer has a gate, else None.

        Returns:
            `(..., S, R, bins)`.

        Raises:
            ValueError: If the shape of `histograms` or the presence of `cues` is invalid.
        """
        histograms = to_floats(histograms, "histograms", self.scale_logits.device)
        scales, regions = self.scale_logits + self.local_logits, self.region_logits[None]
        if histograms.shape[-3:-1] != scales.shape:
            expected = f"(..., {scales.shape[0]}, {scales.shape[1]}, bins)"
            raise ValueError(f"histograms must have shape {expected}, got {(*histograms.shape,)}")
        if (cues is None) != (self.gate is None):
            raise ValueError("cues must be given if, and only if, num_cues > 0")
        if self.gate is not None and cues is not None:
            shifts = self.gate(to_tensor(cues, "cues", scales.device).to(scales.dtype)).mT
            scales, regions = scales + shifts[..., 1:, :], regions + shifts[..., :1, :]
        # The root is taken in log space, where a vanishing weight keeps a finite gradient.
        roots = ((scales.log_softmax(-2) + regions.log_softmax(-1)) / 2).exp()
        return histograms * (roots * self.local_logits.numel() ** 0.5)[..., None]
