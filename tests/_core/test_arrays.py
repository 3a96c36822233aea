import numpy as np
import pytest
import torch
from PIL import Image

from grabtorch._core.arrays import to_greyscale_image, to_images, to_tensor

RGB = np.random.default_rng(0).integers(256, size=(40, 30, 3), dtype=np.uint8)
GREY = np.array(Image.fromarray(RGB).convert("L"))


def test_tensors_are_returned_unchanged():
    for tensor in (torch.from_numpy(GREY), torch.from_numpy(GREY) / 255):
        assert to_tensor(tensor, "x") is to_images(tensor) is to_greyscale_image(tensor) is tensor


@pytest.mark.filterwarnings("error")
def test_arrays_with_any_memory_layout_are_converted():
    array = np.arange(12, dtype=np.uint16).reshape(3, 4)
    for variant in (array[::-1], array.T, array.astype(">u2"), np.broadcast_to(array, (2, 3, 4))):
        assert to_tensor(variant, "x").tolist() == variant.tolist()


@pytest.mark.parametrize("value", ["face.png", None, [[1, 2], [3]], {"x": 1}])
def test_other_values_raise_with_the_argument_name(value):
    with pytest.raises(TypeError, match="eyes must be a tensor or"):
        to_tensor(value, "eyes")


@pytest.mark.parametrize(
    "image",
    [
        *(RGB, RGB[None], RGB.transpose(2, 0, 1), np.dstack([RGB, GREY]), RGB.astype(np.float32)),
        *(GREY[..., None], GREY[None, None], np.dstack([GREY, RGB[..., 0]]), GREY.tolist()),
        *(GREY.astype(dtype) for dtype in ("i2", "i4", "i8", "u4", "f2", "f4", "f8")),
        *(Image.fromarray(GREY).convert(mode) for mode in ("L", "LA", "P", "I", "F")),
        Image.fromarray(RGB),
    ],
    ids=lambda image: getattr(image, "mode", None) or str(np.shape(image)),
)
def test_photo_variants_equal_pillow_luma(image):
    actual = to_greyscale_image(image)
    assert actual.dtype == torch.uint8
    assert np.array_equal(actual, GREY)


def test_photo_white_level_is_inferred():
    deep = GREY.astype(np.uint16) * 257
    for image in (deep.astype(np.int32), deep.astype(np.float32), Image.fromarray(deep)):
        assert np.array_equal(to_greyscale_image(image), deep)
    assert np.allclose(to_greyscale_image(GREY * 0.999), GREY * 0.999 / 255)
    stretched = (GREY - GREY.min()) / np.ptp(GREY)
    for image in (GREY / 127.5 - 1, (GREY - 120.0) / 50, GREY.astype(np.int16) - 128):
        assert np.allclose(to_greyscale_image(image), stretched, atol=1e-6)


@pytest.mark.parametrize("shape", [(9,), (2, 9, 9), (7, 9, 9), (2, 9, 9, 3), (0, 9)])
def test_photo_shape_is_checked(shape):
    with pytest.raises(ValueError, match="image must"):
        to_greyscale_image(np.zeros(shape))


@pytest.mark.parametrize("shape", [(64, 48, 3), (64, 48, 1), (2, 64, 48, 4)])
def test_channels_last_batches_raise(shape):
    with pytest.raises(ValueError, match="channels-last"):
        to_images(torch.zeros(shape))
    assert to_images(torch.zeros(shape)[..., None, :, :]).shape[-2:] == shape[-2:]


def test_wide_integers_raise_only_where_the_white_level_matters():
    deep = GREY.astype(np.int32) * 16
    assert np.array_equal(to_images(deep, needs_range=False), deep)
    with pytest.raises(ValueError, match="no known white level"):
        to_images(deep)
