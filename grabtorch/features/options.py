"""The check of the keywords that select one of a few named options."""

from grabtorch._core.validation import check_choice
from grabtorch.features.definition import Norm
from grabtorch.features.lighting import Lighting
from grabtorch.features.neighbourhoods import Neighbourhood
from grabtorch.features.patterns import BitOrder, Patterns, parse_patterns


def check_options(
    bit_order: str,
    patterns: Patterns = "all",
    norm: str = "l1",
    lighting: str | None = None,
    neighbourhood: str = "square",
) -> None:
    check_choice("bit_order", bit_order, BitOrder)
    check_choice("neighbourhood", neighbourhood, Neighbourhood)
    parse_patterns(patterns)
    check_choice("norm", norm, Norm)
    check_choice("lighting", lighting, Lighting)
