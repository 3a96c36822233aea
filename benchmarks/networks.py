"""The accuracy figures of docs/networks.md: `python benchmarks/networks.py DATA_DIRECTORY`.

The directory holds `yale-b/` (cropped, a subdirectory for each person) and `kth-tips/`.
"""

import argparse
import math
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from scipy.stats import wasserstein_distance
from torch import Tensor, nn
from torch.nn import functional as F

import grabtorch

FACE_SIZE = (48, 42)
SUBSET_BOUNDS = (12.5, 25.5, 52, 77)  # of the angle between the light and the camera, in degrees
PATCH_SIDE, UPSCALE_FACTOR = 48, 3
LOSS_WEIGHTS, NOISE_DEVIATIONS = (0.3, 3, 30), (0.02, 0.04, 0.08)


def print_row(name: str, values: Tensor, digits: int) -> None:
    """Prints the mean and the standard error of each column of (seeds, measures) `values`."""
    errors = values.std(0) / len(values) ** 0.5
    cells = (
        f"{x:.{digits}f} ± {e:.{digits}f}" for x, e in zip(values.mean(0), errors, strict=True)
    )
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def train_model(model: nn.Module, compute_loss: Callable[[], Tensor], step_count: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()
        scheduler.step()
    model.eval().requires_grad_(False)


def load_yale(directory: Path) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the images, their labels and their subsets, from 0."""
    paths = sorted(x for x in directory.rglob("yaleB*_P00A*E*") if "Ambient" not in x.name)
    fields = [re.match(r"yaleB(\d+)_P00A(.\d+)E(.\d+)", x.name).groups() for x in paths]
    people, azimuths, elevations = torch.tensor([[*map(float, x)] for x in fields]).T
    angles = (azimuths.deg2rad().cos() * elevations.deg2rad().cos()).acos().rad2deg()
    images = torch.stack([grabtorch.read_image(x) for x in paths])[:, None] / 255
    subsets = torch.bucketize(angles, torch.tensor(SUBSET_BOUNDS))
    return F.adaptive_avg_pool2d(images, FACE_SIZE), people.unique(return_inverse=True)[1], subsets


def standardize_images(images: Tensor) -> Tensor:
    return F.layer_norm(images, images.shape[-2:], eps=1e-8)


def apply_random_lighting(images: Tensor) -> Tensor:
    """Multiplies by a smooth random gain, and applies a random gamma."""
    gains = F.interpolate(torch.randn(len(images), 1, 3, 3), FACE_SIZE, mode="bicubic").exp()
    return (images * gains) ** (torch.randn(len(images), 1, 1, 1) / 3).exp()


def compute_bit_channels(images: Tensor) -> Tensor:
    return 2 * grabtorch.grab_bits(images, [3], blur=1).flatten(1, -3) - 1


def measure_classifier(data: tuple, encode: Callable, is_augmented: bool, seed: int) -> list:
    """Trains on subset 1, and returns the accuracy in % on each of the others."""
    torch.manual_seed(seed)
    images, labels, subsets = data
    model = nn.Sequential(
        nn.LazyConv2d(16, 3, 2), nn.ReLU(), nn.Conv2d(16, 16, 3, 2), nn.ReLU(), nn.Flatten(),
        nn.LazyLinear(int(labels.max()) + 1),
    )  # fmt: skip
    model(encode(images[:1]))
    training = (subsets == 0).nonzero()[:, 0]

    def compute_loss() -> Tensor:
        batch = training[torch.randperm(len(training))[:16]]
        inputs = apply_random_lighting(images[batch]) if is_augmented else images[batch]
        return F.cross_entropy(model(encode(inputs)), labels[batch])

    train_model(model, compute_loss, 200)
    is_correct = (model(encode(images)).argmax(1) == labels).float()
    return [100 * is_correct[subsets == subset].mean() for subset in range(1, 5)]


def compare_classifiers(directory: Path, seed_count: int) -> None:
    data = load_yale(directory)
    encoders = {
        "Standardized pixels": standardize_images,
        "`self_quotient`": lambda x: standardize_images(grabtorch.self_quotient(x, 3)),
        "`grab_bits`": compute_bit_channels,
    }
    print("| Input | Subset 2 | Subset 3 | Subset 4 | Subset 5 |")
    for name, encode in encoders.items():
        for is_augmented in (False, True):
            rows = [measure_classifier(data, encode, is_augmented, x) for x in range(seed_count)]
            print_row(name + ", random lighting" * is_augmented, torch.tensor(rows), 1)


def load_patches(directory: Path) -> tuple[Tensor, ...]:
    """Returns training, validation and test patches, which share no image."""
    images = [grabtorch.read_image(x) for x in sorted(directory.rglob("*_im_*"))]
    patches = torch.stack([x[:PATCH_SIDE, :PATCH_SIDE] for x in images])[:, None] / 255
    order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))
    return patches[order].tensor_split([len(patches) // 2, len(patches) * 2 // 3])


def compute_gradient_loss(images: Tensor, targets: Tensor) -> Tensor:
    """The gradient difference loss, which compares the magnitudes of adjacent differences."""
    return sum(F.l1_loss(images.diff(dim=x).abs(), targets.diff(dim=x).abs()) for x in (2, 3))


def measure_reconstructions(images: Tensor, targets: Tensor) -> list[float]:
    """Returns the PSNR, and two distances between texture statistics that no loss here computes."""
    window = torch.hann_window(PATCH_SIDE).outer(torch.hann_window(PATCH_SIDE))
    spectra, steps = [], []
    for x in (images, targets):
        power = torch.fft.fft2((x - x.mean((2, 3), keepdim=True)) * window).abs().square()
        spectra.append(10 * F.avg_pool2d(power, 4).log10())
        steps.append(255 * x.diff(n=2).flatten(1).numpy())
    return [
        -10 * math.log10(F.mse_loss(images, targets)),
        float((spectra[0] - spectra[1]).square().mean((2, 3)).sqrt().mean()),
        float(np.mean([*map(wasserstein_distance, *steps)])),
    ]


def train_upscaler(patches: Tensor, criterion: Callable, weight: float, seed: int) -> Callable:
    """Returns a function that reconstructs patches from their downsampled copies."""
    torch.manual_seed(seed)
    convolve = partial(nn.Conv2d, kernel_size=3, padding=1)
    model = nn.Sequential(convolve(2, 12), nn.ReLU(), convolve(12, 12), nn.ReLU(), convolve(12, 1))

    def reconstruct(targets: Tensor) -> Tensor:
        smooth = F.interpolate(F.avg_pool2d(targets, UPSCALE_FACTOR), PATCH_SIDE, mode="bicubic")
        detail = 8 * (smooth - smooth.mean((2, 3), keepdim=True))
        return smooth + model(torch.cat([detail, torch.randn_like(detail)], 1)) / 8

    def compute_loss() -> Tensor:
        targets = patches[torch.randint(len(patches), (4,))]
        images = reconstruct(targets)
        return F.l1_loss(images, targets) + (weight * criterion(images, targets) if weight else 0)

    train_model(model, compute_loss, 300)
    return reconstruct


def compare_losses(directory: Path, seed_count: int) -> None:
    """Tunes each method's one setting for the spectral distance on the validation patches."""
    training, validation, test = load_patches(directory)
    train = cache(partial(train_upscaler, training))

    def train_with_noise(deviation: float, seed: int) -> Callable:
        reconstruct = train(None, 0, seed)
        return lambda x: reconstruct(x) + deviation * torch.randn_like(x)

    print("| Loss | PSNR, dB | Log-spectral distance, dB | Second differences, grey levels |")
    for name, build, settings in (
        ("L1", partial(train, None), (0,)),
        ("L1, then noise of deviation {}", train_with_noise, NOISE_DEVIATIONS),
        ("L1 + {} gradient difference", partial(train, compute_gradient_loss), LOSS_WEIGHTS),
        ("L1 + {} `GRABLoss([3, 5])`", partial(train, grabtorch.GRABLoss([3, 5])), LOSS_WEIGHTS),
    ):
        distances = [
            measure_reconstructions(build(x, 0)(validation), validation)[1] for x in settings
        ]
        setting, seeds = settings[np.argmin(distances)], range(1, 1 + seed_count)
        rows = [measure_reconstructions(build(setting, seed)(test), test) for seed in seeds]
        print_row(name.format(setting), torch.tensor(rows), 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", choices=["bits", "loss"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if options.only != "loss":
        compare_classifiers(options.directory / "yale-b", options.seeds)
    if options.only != "bits":
        compare_losses(options.directory / "kth-tips", options.seeds)
