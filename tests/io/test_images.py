import io
import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps, TiffImagePlugin

from grabtorch import grab_histograms, read_image
from grabtorch.io.images import describe_source, load_image

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 24), np.uint8)
SAMPLES = np.random.default_rng(0).integers(0, 65536, (40, 48, 4), np.uint16)


@pytest.mark.parametrize(
    "file_name",
    [
        "RGB.bmp",
        "RGBA.png",
        "P.png",
        "L.pgm",
        "16.png",
        "16.pgm",
        "rotated.png",
        "16.tif",
        "RGB.tif",
        "rotated.tif",
        "RGB.webp",
        "LA.png",
        "L.gif",
    ],
)
def test_features_are_independent_of_the_file_format(tmp_path, file_name):
    image, options, mode = Image.fromarray(PIXELS), {"lossless": True}, file_name.split(".")[0]
    if mode == "16":
        image = Image.fromarray(PIXELS.astype(np.uint16) * 257)
    elif mode == "rotated":
        image, options["exif"] = image.rotate(90, expand=True), Image.Exif()
        options["exif"][0x0112] = 6
    else:
        image = image.convert(mode)
    image.save(tmp_path / file_name, **options)
    expected = grab_histograms(torch.tensor(PIXELS), [5])
    assert torch.equal(grab_histograms(read_image(tmp_path / file_name), [5]), expected)


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    ramp = Image.linear_gradient("L")
    ramp.convert("RGB").convert("CMYK").save(tmp_path / "cmyk.jpg", quality=98)
    assert np.abs(read_image(tmp_path / "cmyk.jpg").int().numpy() - np.array(ramp)).max() <= 3


def test_an_oversized_image_is_rejected_from_its_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 20000 255 ")
    with pytest.raises(ValueError, match=r"huge\.pgm.*exceeds limit"):
        read_image(tmp_path / "huge.pgm")


def encode_image(image, file_format, **options):
    image.save(buffer := io.BytesIO(), file_format, **options)
    return buffer


def encode_tiff(samples, **options):
    tifffile.imwrite(buffer := io.BytesIO(), samples, **options)
    return buffer


def build_exif(*entries):
    """Returns an EXIF block of `(tag, type, count, value bytes)` entries."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


def compute_luma(samples):
    return samples[..., :3] @ [0.299, 0.587, 0.114]


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_each_orientation_agrees_with_pillow(file_format, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    file = encode_image(Image.fromarray(PIXELS), file_format, exif=exif)
    expected = np.array(ImageOps.exif_transpose(Image.open(file)).convert("L"))
    np.testing.assert_array_equal(read_image(file), expected)
    np.testing.assert_array_equal(load_image(Image.open(file)), expected)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "entries",
    [
        [(0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"96")],
        [(0x0112, 3, 1, b"\6"), (0x8769, 2, 3, b"ab")],
        [(0x0112, 1, 1, b"\6")],
        [(0x0112, 2, 2, b"6")],
    ],
)
def test_exif_tags_of_the_wrong_type_do_not_prevent_rotation(file_format, entries):
    image = Image.fromarray(PIXELS)
    expected = np.rot90(read_image(encode_image(image, file_format)), -1)
    actual = read_image(encode_image(image, file_format, exif=build_exif(*entries)))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("block", [b"not a TIFF header", b"II*\0", b"II*\0\xff\xff\0\0"])
def test_invalid_exif_block_is_ignored(file_format, block):
    image = Image.fromarray(PIXELS)
    actual = read_image(encode_image(image, file_format, exif=b"Exif\0\0" + block))
    assert torch.equal(actual, read_image(encode_image(image, file_format)))


@pytest.mark.parametrize(
    ("suffix", "channel_count"), [(".png", 3), (".png", 4), (".ppm", 3), (".jp2", 3), (".tif", 3)]
)
def test_16_bit_colour_keeps_its_depth(suffix, channel_count):
    options = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    content = cv2.imencode(suffix, SAMPLES[..., [2, 1, 0, 3][:channel_count]], options)[1]
    np.testing.assert_allclose(read_image(io.BytesIO(content)), compute_luma(SAMPLES), atol=1.1)


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("layout", ["contig", "separate", "cmyk"])
def test_16_bit_colour_tiff_keeps_its_depth_and_orientation(layout, orientation):
    samples, options = SAMPLES[..., :3], {"photometric": "rgb", "planarconfig": layout}
    if layout == "separate":
        samples = samples.transpose(2, 0, 1)
    elif layout == "cmyk":
        samples, options = np.dstack([~samples, 0 * samples[..., 0]]), {"photometric": "separated"}
    file = encode_tiff(samples, compression="zlib", extratags=[(274, 3, 1, orientation)], **options)
    expected = np.rot90(compute_luma(SAMPLES), {1: 0, 3: 2, 6: -1}[orientation])
    np.testing.assert_allclose(read_image(file), expected, atol=1.1)


def test_16_bit_png_with_alpha_and_an_orientation_keeps_its_depth():
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in SAMPLES[..., :2])
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", 48, 40, 16, 4),
        b"eXIf" + build_exif((0x0112, 3, 1, b"\6"))[6:],
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    content = b"".join((len(x) - 4).to_bytes(4) + x + zlib.crc32(x).to_bytes(4) for x in chunks)
    actual = read_image(io.BytesIO(b"\x89PNG\r\n\x1a\n" + content))
    np.testing.assert_array_equal(actual, np.rot90(SAMPLES[..., 0], -1))


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (5, 2)])
def test_small_16_bit_colour_image_keeps_its_shape(shape):
    grey = SAMPLES[: shape[0], : shape[1], 0]
    content = cv2.imencode(".png", np.dstack([grey] * 3))[1]
    np.testing.assert_array_equal(read_image(io.BytesIO(content)), grey)


def test_12_bit_ppm_is_scaled_to_its_white_level():
    file = io.BytesIO(b"P6 48 40 4095\n" + (SAMPLES[..., :3] >> 4).astype(">u2").tobytes())
    expected = compute_luma(SAMPLES >> 4) * 65535 / 4095
    np.testing.assert_allclose(read_image(file), expected, atol=1.6)


@pytest.mark.skipif(not cv2.haveImageWriter(".avif"), reason="OpenCV has no AVIF codec")
def test_10_bit_avif_keeps_its_depth():
    options = [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 100]
    content = cv2.imencode(".avif", SAMPLES[..., 0] >> 6, options)[1]
    expected = (SAMPLES[..., 0] >> 6) * (65535 / 1023)
    np.testing.assert_allclose(read_image(io.BytesIO(content)), expected, atol=1)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("dtype", "white"), [("u1", 255), ("<u2", 65535), (">u2", 65535), ("f4", 1)]
)
def test_white_is_zero_tiff_is_not_inverted(dtype, white, compression):
    if dtype == ">u2" and (b"MM", 0, (1,), 1, (16,), ()) not in TiffImagePlugin.OPEN_INFO:
        pytest.skip("this version of Pillow cannot decode it")
    expected = (PIXELS / 255 * white).astype(dtype)
    stored = (white - expected).astype(dtype)
    file = encode_tiff(stored, photometric="miniswhite", compression=compression)
    np.testing.assert_allclose(read_image(file), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.uint32])
def test_integers_outside_16_bits_are_mapped_linearly(dtype):
    limits, ramp = np.iinfo(dtype), np.linspace(0, 1, 12).reshape(3, 4)
    samples = (limits.min + ramp * (limits.max - limits.min)).astype(dtype)
    file = encode_tiff(samples, photometric="minisblack")
    np.testing.assert_allclose(read_image(file), ramp, atol=1e-4)


def test_lab_tiff_gives_its_lightness():
    image = Image.merge("LAB", [Image.fromarray(x) for x in (PIXELS, ~PIXELS, ~PIXELS)])
    np.testing.assert_array_equal(read_image(encode_image(image, "TIFF")), PIXELS)


@pytest.mark.parametrize("file_format", ["TIFF", "GIF", "PNG", "WEBP"])
def test_file_with_several_frames_is_rejected(tmp_path, file_format):
    first, second = map(Image.fromarray, (PIXELS, ~PIXELS))
    first.save(tmp_path / "stack", file_format, save_all=True, append_images=[second])
    with pytest.raises(ValueError, match="stack: it has several pages or frames"):
        read_image(tmp_path / "stack")


@pytest.mark.parametrize("is_thumbnail_first", [False, True])
def test_tiff_thumbnail_is_not_a_page(is_thumbnail_first):
    pages = [(SAMPLES[..., :3], 0), (SAMPLES[::4, ::4, :3], 1)]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for samples, page_type in reversed(pages) if is_thumbnail_first else pages:
            writer.write(samples, subfiletype=page_type, photometric="rgb")
    np.testing.assert_allclose(read_image(file), compute_luma(SAMPLES), atol=1.1)


def test_jpeg_with_an_embedded_preview_gives_its_primary_image():
    image = Image.fromarray(PIXELS)
    file = encode_image(image, "MPO", save_all=True, append_images=[image.reduce(2)])
    assert torch.equal(read_image(file), read_image(encode_image(image, "JPEG")))


def test_postscript_is_not_run():
    with pytest.raises(ValueError, match="EPS is not supported"):
        read_image(encode_image(Image.fromarray(PIXELS), "EPS"))


def test_every_kind_of_source_gives_the_same_image(tmp_path):
    image = Image.fromarray(colour := (SAMPLES[..., :3] >> 8).astype(np.uint8))
    image.save(path := tmp_path / "a.png")
    stream = SimpleNamespace(read=io.BytesIO(path.read_bytes()).read)
    with path.open("rb") as file:
        sources = [path, str(path), file, file, stream, image, colour, colour.astype(float)]
        for source in (*sources, torch.tensor(colour).movedim(2, 0)):
            np.testing.assert_array_equal(load_image(source), image.convert("L"))
        assert not file.closed


def test_sources_are_described_on_one_line(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    with path.open("rb") as file, Image.open(path) as image:
        assert {describe_source(x) for x in (path, file, image)} == {str(path)}
    sources = ("a\n\x1b.png", PIXELS, Image.fromarray(PIXELS), io.BytesIO())
    expected = [r"a\n\x1b.png", "a (20, 24) image", "a (20, 24) PIL image", "a BytesIO object"]
    assert list(map(describe_source, sources)) == expected


def test_file_in_text_mode_gives_the_right_call(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    with (tmp_path / "a.png").open() as file, pytest.raises(ValueError, match=r"a\.png.*'rb'"):
        read_image(file)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "PPM"])
def test_corrupt_file_gives_an_image_or_an_error_that_names_it(file_format):
    content = encode_image(Image.fromarray(PIXELS), file_format).getvalue()
    generator, messages = np.random.default_rng(0), []
    for length in generator.integers(1, 2 * len(content), 30):
        corrupted = np.frombuffer(content, np.uint8).copy()
        corrupted[generator.integers(200)] ^= 1 << generator.integers(8)
        (file := io.BytesIO(corrupted[:length])).name = "upload"
        try:
            assert read_image(file).ndim == 2
        except ValueError as error:
            messages.append(str(error))
    assert {message.split(":")[0] for message in messages} == {"cannot read image upload"}


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "CMYK", "P", "L", "LA"])
def test_colour_keeps_upright_channels(mode, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    image, exif = Image.fromarray(pixels).convert(mode), Image.Exif()
    exif[0x0112] = 6
    image.save(path := tmp_path / ("a.tif" if mode == "CMYK" else "a.png"), exif=exif)
    expected = np.rot90(np.array(image.convert("RGB")), -1).transpose(2, 0, 1)
    np.testing.assert_array_equal(read_image(path, colour=True), expected)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_colour_keeps_16_bits(channel_count, tmp_path):
    pixels = np.random.default_rng(0).integers(65536, size=(5, 7, channel_count), dtype=np.uint16)
    cv2.imwrite(str(path := tmp_path / "a.png"), pixels[..., ::-1])
    expected = np.broadcast_to(pixels.transpose(2, 0, 1), (3, 5, 7))
    np.testing.assert_array_equal(read_image(path, colour=True), expected)
