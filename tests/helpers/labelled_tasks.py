"""Small tasks with class labels, and quiet trainers for them."""

import pytorch_lightning as pl
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from grabtorch import (
    GRAB,
    ClassHead,
    Descriptor,
    MetricHead,
    ScaleLearner,
    ScaleWeights,
    sample_pairs,
)

KINDS = ("pairs", "labels", "classes")


def build_trainer(package=pl, **options):
    switches = ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing")
    defaults = {"accelerator": "cpu", "devices": 1, **dict.fromkeys(switches, False)}
    return package.Trainer(**defaults | options)


def generate_images(label_count=12, images_per_label=4, seed=0, noise=0.25):
    """Returns 16x16 uint8 images and their labels. Only the left half depends on the label."""
    generator = torch.Generator().manual_seed(seed)
    patterns = F.avg_pool2d(torch.rand(label_count, 18, 18, generator=generator), 3, 1)
    patterns[..., 8:] = 0.5
    labels = torch.arange(label_count).repeat(images_per_label)
    images = patterns[labels] + noise * (torch.rand(len(labels), 16, 16, generator=generator) - 0.5)
    return (255 * images).byte(), labels


def build_learner(kind="labels", classes=12, sample_size=None, **grab_options):
    grab = GRAB([3, 5], grid=(2, 2), patterns="uniform", norm="sqrt", **grab_options)
    descriptor = Descriptor(grab, ScaleWeights(2, 4))
    length = descriptor.length
    head = ClassHead(length, classes) if kind == "classes" else MetricHead(length)
    return ScaleLearner(descriptor, head, sample_size=sample_size)


def build_dataset(kind, images, labels):
    if kind != "pairs":
        return TensorDataset(images, labels)
    pairs = sample_pairs(labels, 2 * len(labels), torch.Generator().manual_seed(0))
    return TensorDataset(*images[pairs.photos.T], pairs.same)


def build_loader(kind="labels", batch_size=24, **options):
    return DataLoader(build_dataset(kind, *generate_images(**options)), batch_size)


def fit_learner(kind="labels", learner=None, checkpoint=None, **options):
    learner, trainer = learner or build_learner(kind), build_trainer(**options)
    trainer.fit(learner, build_loader(kind), ckpt_path=checkpoint)
    return learner, trainer


@torch.no_grad()
def compute_outputs(learner):
    """Returns the scores of some pairs, and then any logits."""
    images = generate_images(seed=9)[0]
    scores = learner((images, images.roll(12, 0))), learner((images, images.roll(1, 0)))
    return torch.cat([*scores, *[learner(images).flatten()] * isinstance(learner.head, ClassHead)])
