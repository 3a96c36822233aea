import pytest
import torch

from grabtorch import RenderedFaces
from grabtorch.landmarks.training.augmentation import Examples


@pytest.fixture(scope="session")
def rendered():
    """Two images of each of 40 rendered people, with their exact landmarks."""
    faces = RenderedFaces(people=40, photos_each=2, yaw=20, pitch=10)
    samples = [faces.render(i // 2, faces.view(i), i, dense=True) for i in range(len(faces))]
    return Examples(*map(torch.stack, zip(*samples, strict=True)))
