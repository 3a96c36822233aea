import pytest
import torch

from grabtorch import grab_histograms
from grabtorch.features.mirror import compute_mirrored_bins, fold_mirror

SPARSE_TABLE = [2 * code.bit_count() for code in range(256)]


@pytest.mark.parametrize("bit_order", ["grab", "lbp"])
@pytest.mark.parametrize("patterns", ["all", "uniform", "rotation-invariant", SPARSE_TABLE])
@pytest.mark.parametrize("neighbourhood", ["square", "circle"])
def test_folding_averages_with_the_flipped_image(bit_order, patterns, neighbourhood):
    image = torch.randint(256, (20, 30), dtype=torch.uint8)
    options = {"grid": (2, 3), "bit_order": bit_order, "patterns": patterns, "blur": 1}
    options["neighbourhood"] = neighbourhood
    original, flipped = (grab_histograms(x, [3], **options) for x in (image, image.flip(1)))
    actual = fold_mirror(original, 3, compute_mirrored_bins(bit_order, patterns))
    torch.testing.assert_close(actual, ((original + flipped) / 2)[:, [0, 1, 3, 4]])


def test_folding_rejects_a_table_whose_bins_split_when_flipped():
    bins = compute_mirrored_bins("grab", [code % 2 for code in range(256)])
    with pytest.raises(ValueError, match="mirror=True requires a patterns table"):
        fold_mirror(torch.ones(4, 2), 2, bins)
