"""Face detection with OpenCV's YuNet (Wu, Peng and Yu, 2023)."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from grabtorch._core.arrays import ImageLike, to_greyscale_image
from grabtorch.detection.base import Detections
from grabtorch.face.contrast import stretch_to_uint8, subsample_image
from grabtorch.io.downloads import RemoteFile, download_file, find_local_data, get_cache_directory

YUNET = RemoteFile(
    "face_detection_yunet_2023mar.onnx",
    "https://huggingface.co/opencv/face_detection_yunet/resolve/main/"
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)

# YuNet detects faces of about 10 to 300 pixels, so images are resized to these longest sides.
_SMALL_SIDE, _MEDIUM_SIDE, _LARGE_SIDE = 160, 640, 1920
_MIN_SCORE = 0.7
_NMS_IOU = 0.3
_PADDING = 16  # without it, a face that fills the image is missed
_ZOOM_STEP = 3  # between the scales at which the image's centre is searched
_MAX_SCALE = 0.6  # the centre is not searched again above it
_RELIABLE_SIZE = 32  # YuNet misses many faces of fewer pixels
_LOW_CONTRAST = 40  # in grey levels
_CONTRAST_WINDOW = (25, 25)


@contextlib.contextmanager
def _silence_opencv() -> Iterator[None]:
    """OpenCV 5 logs a warning about a setting that `FaceDetectorYN` itself applies."""
    with contextlib.ExitStack() as stack:
        if logging := getattr(cv2.utils, "logging", None):  # added in 4.13
            stack.callback(logging.setLogLevel, logging.setLogLevel(logging.LOG_LEVEL_SILENT))
        yield


def _convert_to_pixels(image: Tensor) -> Any:
    """Returns `image` as a uint8 array, with low contrast stretched."""
    # The median removes hot pixels. Quantiles would saturate a small face on a dark background.
    smoothed = cv2.medianBlur(subsample_image(image, _MEDIUM_SIDE // 2).numpy(), 5)
    low, high = float(smoothed.min()), float(smoothed.max())
    return stretch_to_uint8(image, low, high).contiguous().numpy()


def _normalize_locally(pixels: Any) -> Any:
    """Returns float32 `pixels` as uint8, with equal mean and contrast in every window."""
    centred = pixels - cv2.blur(pixels, _CONTRAST_WINDOW)
    deviations = cv2.blur(abs(centred), _CONTRAST_WINDOW)
    deviations += 0.01 * deviations.mean() + 1e-9  # limits the gain in constant regions
    return (128 + 40 * centred / deviations).clip(0, 255).astype(np.uint8)


def _crop_centre(image: Any, radius: float) -> tuple[Any, Any]:
    """Returns the central square of a tensor or array, clipped to it, and its `(x, y)` origin."""
    top, left = (max(int(side / 2 - radius), 0) for side in image.shape)
    return image[top : image.shape[0] - top, left : image.shape[1] - left], np.array([left, top])


def _compute_offsets(rows: Any, shape: tuple[int, ...]) -> Any:
    """Returns the `(N, 2)` distances in x and y from each box's centre to the image's."""
    return abs(rows[:, :2] + rows[:, 2:4] / 2 - np.array(shape[::-1]) / 2)


def _has_central_face(rows: Any, shape: tuple[int, ...]) -> bool:
    return bool((_compute_offsets(rows, shape) < rows[:, 2:4] / 2).all(1).any())


class FaceDetector:
    """Detects faces with OpenCV's YuNet, in images of any size. It is thread-safe.

    Args:
        path: YuNet's ONNX file. With None, it is read from `$GRABTORCH_DATA/models`, or else
            downloaded once to the cache and verified by its checksum.

    Raises:
        OSError: If the file cannot be read or downloaded.
        ValueError: If the file is not YuNet's.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        if path is None:
            local_path = find_local_data(f"models/{YUNET.name}")
            path = local_path or download_file(YUNET, get_cache_directory())
        self.path = Path(path).expanduser()
        self._weights = np.frombuffer(self.path.read_bytes(), np.uint8)
        self._thread_local, self._lock = threading.local(), threading.Lock()
        self._get_network()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_thread_local": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _thread_local=threading.local(), _lock=threading.Lock())

    def _get_network(self) -> Any:
        if not hasattr(self._thread_local, "network"):
            with self._lock, _silence_opencv():
                try:
                    self._thread_local.network = cv2.FaceDetectorYN.create(
                        "onnx", self._weights, self._weights[:0], (32, 32), _MIN_SCORE, _NMS_IOU
                    )
                except cv2.error as error:
                    raise ValueError(f"{self.path} is not YuNet's ONNX file") from error
        return self._thread_local.network

    def _detect_resized(self, pixels: Any, side: int) -> Any:
        """Returns rows of a box, five points and a score, in the coordinates of `pixels`.

        uint8 `pixels` are only resized; float32 ones are also normalized locally.
        """
        size = np.array(pixels.shape[::-1])
        new_size = np.maximum(np.rint(size * side / size.max()), 1).astype(int)
        method = cv2.INTER_AREA if side < size.max() else cv2.INTER_LINEAR
        resized = cv2.resize(pixels, tuple(new_size), interpolation=method)
        resized = resized if resized.dtype == np.uint8 else _normalize_locally(resized)
        resized = np.pad(resized, _PADDING)
        network = self._get_network()
        network.setInputSize(resized.shape[::-1])
        rows = network.detect(cv2.cvtColor(resized, cv2.COLOR_GRAY2BGR))[1]
        if rows is None:
            return np.zeros((0, 15), np.float32)
        pairs = rows[:, :14].reshape(-1, 7, 2) - _PADDING
        pairs[:, 1] += _PADDING  # width and height have no offset
        rows[:, :14] = (pairs * size / new_size).reshape(-1, 14)
        return rows

    def _add_central_faces(self, image: Tensor, rows: Any, scale: float) -> Any:
        """Adds the faces near the centre that were too small to detect at `scale`."""
        while scale < _MAX_SCALE and not _has_central_face(rows, image.shape):
            distances = np.linalg.norm(_compute_offsets(rows, image.shape), axis=1)
            min_ratio = (distances / np.sqrt(rows[:, 2:4].prod(1))).min(initial=np.inf)
            max_size, scale = _RELIABLE_SIZE / scale, min(_ZOOM_STEP * scale, 1)
            # Beyond the first bound, no face of `max_size` is more central than those in `rows`.
            radius = min((min_ratio + 1) * max_size, _MEDIUM_SIDE / 2 / scale)
            crop, origin = _crop_centre(image, radius)
            added = self._detect_resized(_convert_to_pixels(crop), round(max(crop.shape) * scale))
            is_whole = (_compute_offsets(added, crop.shape) + added[:, 2:4] / 2 < radius).all(1)
            added[:, :2] += origin
            added[:, 4:14] += np.tile(origin, 5)
            rows = np.concatenate([rows, added[is_whole]])
        return rows

    def __call__(self, photo: ImageLike) -> Detections:
        """Detects the faces in one image.

        Unless a face covers the centre, the centre is also searched at higher resolutions.

        Args:
            photo: A PIL image, or a greyscale or RGB tensor or array. Low contrast, as of
                12-bit data in uint16, is stretched.

        Returns:
            `boxes` `(N, 4)` as x, y, width and height; `points` `(N, 5, 2)`; and `scores` `(N,)`.
        """
        image = to_greyscale_image(photo).detach().cpu()
        longest = max(image.shape)
        pixels = _convert_to_pixels(image)
        sides = [_SMALL_SIDE, *([min(longest, _MEDIUM_SIDE)] if longest > 2 * _SMALL_SIDE else [])]
        rows, side = np.concatenate([self._detect_resized(pixels, x) for x in sides]), sides[-1]
        if not len(rows) and longest > side:
            # A panorama gets as many pixels as a 2:1 image.
            side = min(longest, round(_LARGE_SIDE * max(longest / min(image.shape) / 2, 1) ** 0.5))
            rows = self._detect_resized(pixels, side)
        rows = self._add_central_faces(image, rows, side / longest)
        if not _has_central_face(rows, image.shape):
            low, high = np.percentile(_crop_centre(pixels, longest / 32 + 1)[0], [5, 95])
            if not len(rows) or high - low < _LOW_CONTRAST:  # a dim face in a bright scene
                floats = image.float().contiguous().numpy()
                rows = np.concatenate([rows, *(self._detect_resized(floats, x) for x in sides)])
        indices = cv2.dnn.NMSBoxes(rows[:, :4].tolist(), rows[:, 14].tolist(), 0, _NMS_IOU)
        rows = rows[list(indices)]
        boxes, points, scores = torch.from_numpy(rows).split([4, 10, 1], 1)
        return Detections(boxes, points.unflatten(1, (5, 2)), scores[:, 0])
