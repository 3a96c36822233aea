"""Runs the main commands on rendered faces in one process, and checks their output."""

import contextlib
import io
import json
import os
import shlex
import time
from pathlib import Path

import trimesh
from PIL import Image

import grabtorch
from grabtorch.cli import main

CONFIG = """
data: {path: people, folds: 2, detect: none}
methods:
  - {name: svm, svm: {C: [1, 8], gamma: [0.1]}}
  - {name: subspace, subspace: {dimensions: 16}}
  - {name: learned, metric: {dimensions: 16}, learn: {epochs: 1}, features: {patterns: uniform}}
differences: [[learned, svm]]
"""


def run_command(arguments: str) -> str:
    print(f"{time.process_time():.0f} s: grabtorch {arguments}", flush=True)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(shlex.split(arguments))
    return output.getvalue()


for directory in (Path.home(), Path(grabtorch.__file__).parent):
    with contextlib.suppress(PermissionError):
        (directory / "probe").touch()
        raise SystemExit(f"{directory} must be read-only")

for index, (image, _, person) in enumerate(grabtorch.RenderedFaces(16, 3, yaw=10, light=20)):
    Path(f"people/{person}").mkdir(parents=True, exist_ok=True)
    Image.fromarray(image.numpy()).save(f"people/{person}/{index % 3}.png")
Path("config.yaml").write_text(CONFIG)
head = grabtorch.generic_head()
trimesh.Trimesh(head.vertices.numpy() * [1, -1, -1], head.triangles.numpy()).export("head.ply")

run_command("extract people --out features.npz --scales '[3, [5, 7]]'")
assert grabtorch.FeatureFile("features.npz")[47].shape == (2, 64, 256)
run_command("landmarks people/0 --out points.csv --detect none")
assert grabtorch.read_points("points.csv", ["1.png"]).isfinite().all()
run_command("compare config.yaml --out report")
results = json.loads(Path("report/results.json").read_text())["results"]
assert [result["auc"] > 0.6 for result in results] == [True] * 3, results
run_command("train config.yaml --out model.safetensors")
assert grabtorch.load_model("model.safetensors").head is not None
run_command("show --out show.png --mesh head.ply")
assert Image.open("show.png").width == 1000

# The detector's weights are used only if they are on disk.
detect = "central" if "GRABTORCH_DATA" in os.environ else "none"
matched_score, mismatched_score = (
    float(run_command(f"verify people/0/0.png {other} --detect {detect}").split()[3])
    for other in ("people/0/1.png", "people/1/1.png")
)
assert matched_score > mismatched_score
assert "1. 5\t" in run_command(f"identify people people/5/0.png --detect {detect}")
try:
    grabtorch.FaceDetector("config.yaml")
except ValueError as error:
    print(f"OpenCV rejects an invalid detector: {error}")
else:
    raise SystemExit("FaceDetector must reject a file that is not ONNX")
