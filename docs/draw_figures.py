"""Redraws the manual's figures, all of rendered faces: `python docs/draw_figures.py`."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from PIL import Image

from grabtorch import RenderedFaces, View
from grabtorch.cli import main

OUTPUT_DIRECTORY = Path(__file__).parent
faces = RenderedFaces()

figure = Figure((7, 2), layout="constrained")
rotations = [{}, {"yaw": 35}, {"pitch": 25}, {"roll": 25}]
for axes, rotation in zip(figure.subplots(1, 4), rotations, strict=True):
    axes.imshow(faces.render(2, View(**rotation))[0].numpy(), cmap="gray", vmin=0, vmax=255)
    axes.set_title("".join(f"{name} +{angle}°" for name, angle in rotation.items()) or "frontal")
    axes.set_axis_off()
figure.savefig(OUTPUT_DIRECTORY / "angles.png", dpi=100)

rows = [torch.cat([faces[start + i][0] for i in range(8)], 1) for start in (0, 8)]
Image.fromarray(torch.cat(rows).numpy()).reduce(2).save(OUTPUT_DIRECTORY / "rendered.png")

main(["show", "--out", str(OUTPUT_DIRECTORY / "show.png")])
