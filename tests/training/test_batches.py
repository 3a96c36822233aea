import numpy as np
import pytest
import torch
from PIL import Image

from grabtorch.training.batches import parse_labelled_batch

CPU = torch.device("cpu")
IMAGES, LABELS = torch.arange(4 * 80).byte().view(4, 8, 10), torch.tensor([3, 1, 3, 0])


@pytest.mark.parametrize(
    "batch",
    [
        [IMAGES[:, None], LABELS.byte()],
        (IMAGES.numpy(), LABELS[:, None].numpy()),
        ([*map(Image.fromarray, IMAGES.numpy())], LABELS.tolist()),
        {"faces": IMAGES[:, None], "labels": LABELS},
    ],
    ids=["channels", "arrays", "PIL", "dictionary"],
)
def test_labelled_batches_are_equivalent(batch):
    parsed, labels = parse_labelled_batch(batch, CPU)
    assert not parsed.is_paired
    torch.testing.assert_close((parsed.data[:, 0], labels), (IMAGES, LABELS))


@pytest.mark.parametrize("same", [[True, False] * 2, [1.0, 0.0] * 2, [1, -1] * 2])
def test_same_may_have_any_dtype(same):
    parsed, actual = parse_labelled_batch((IMAGES[:, None], IMAGES[:, None] + 1, same), CPU)
    assert actual.tolist() == [True, False] * 2
    assert torch.equal(parsed.data[:, 1], IMAGES + 1)


def test_colour_images_become_the_luma_of_pillow():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 10, 3), np.uint8)
    parsed, _ = parse_labelled_batch((pixels.transpose(2, 0, 1)[None], [0]), CPU)
    expected = np.asarray(Image.fromarray(pixels).convert("L"))
    assert np.abs(255 * parsed.data[0, 0].numpy() - expected).max() < 0.51


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ((IMAGES, IMAGES[1:], LABELS), r"one shape, got shapes \[\(4, 8, 10\), \(3"),
        ((IMAGES, LABELS, LABELS), "one shape"),
        ((IMAGES, LABELS[1:]), r"labels must have shape \(4,\), got \(3,\)"),
        ((IMAGES, LABELS.float()), "labels must be integers"),
        ((IMAGES[..., None].expand(-1, -1, -1, 3), LABELS), "channels-last"),
        ((IMAGES[:, None].expand(-1, 5, -1, -1), LABELS), r"got \(4, 5, 8, 10\)"),
        ({"images": IMAGES}, "'faces' or 'histograms', got"),
        ({"faces": IMAGES, "same": LABELS}, r"\(B, 2, ...\)"),
        ({"faces": torch.stack([IMAGES, IMAGES], 1)}, "must have the key 'same'"),
    ],
)
def test_a_malformed_batch_is_rejected(batch, message):
    with pytest.raises((TypeError, ValueError), match=message):
        parse_labelled_batch(batch, CPU)
