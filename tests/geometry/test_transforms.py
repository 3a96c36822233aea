import numpy as np
import torch
from skimage.transform import SimilarityTransform

import grabtorch


def test_similarity_matches_scikit_image_and_skips_nan():
    points, target = torch.rand(2, 9, 2).double()
    expected = SimilarityTransform.from_estimate(points[1:].numpy(), target[1:].numpy()).params[:2]
    target[0, 1] = torch.nan
    np.testing.assert_allclose(grabtorch.fit_similarity(points, target), expected)
