import cv2
import numpy as np
import pytest
import torch

from grabtorch.experiments import lbph

IMAGES = np.random.default_rng(0).integers(100, 104, (4, 37, 52), np.uint8)  # with many ties


def test_distances_equal_those_recorded_from_opencv_contrib_5_1():
    histograms = lbph.compute_histograms(torch.from_numpy(IMAGES))
    actual = lbph.compute_distances(histograms[0], histograms[1:])
    np.testing.assert_allclose(actual, [132.732683, 132.846976, 136.279095], rtol=1e-6)


# `cv2.face` is an empty package if the plain build was installed over the contrib one.
@pytest.mark.skipif(
    not hasattr(getattr(cv2, "face", None), "LBPHFaceRecognizer"),
    reason="needs the contrib build of OpenCV",
)
def test_histograms_equal_those_of_opencv_contrib():
    recognizer = cv2.face.LBPHFaceRecognizer.create()
    recognizer.train(list(IMAGES), np.arange(len(IMAGES)))
    actual = lbph.compute_histograms(torch.from_numpy(IMAGES))
    np.testing.assert_allclose(actual, np.concatenate(recognizer.getHistograms()), atol=1e-6)
