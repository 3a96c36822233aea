"""The keys of a config file. Nothing here imports torch, so `--help` answers at once.

A `.ckpt` file stores a hash of a method's `repr`. Keep the names of these classes and the order of
their fields, and give a new field `repr=False`.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Interval, MinLen

from grabtorch.detection.rules import DetectionRule

PositiveInt = Annotated[int, Gt(0)]
PositiveFloat = Annotated[float, Gt(0)]
Component = dict[str, bool | int | float | str | list[float] | None]
"""`name`, a row of a table in `builders.py`, and the options of that descriptor or head."""
CropSide = Annotated[int, Interval(ge=1, le=1024)]
ImageList = str | Annotated[list[str], MinLen(1)]
"""Glob patterns of image paths, or files with one of `LIST_SUFFIXES` that have one on each line."""
OperatorPart = Literal["scales", "threshold", "temperature", "filters", "displacements"]
LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst")

HEAD_KEYS = ("svm", "metric", "subspace", "model")
"""The heads that have a key of their own in `Method`. Any other is selected by `head`."""
KERNEL_SOLVERS: dict[str, Literal["svm", "ridge"]] = {"rbf_svm": "svm", "kernel_ridge": "ridge"}
"""The values of `Method.match` that select a `KernelClassifier`, and its solver for each."""


class _Section:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


@dataclass
class Faces(_Section):
    """Face detection and landmarks."""

    detect: DetectionRule | None = None
    """Which face to use: central (the default), largest or surest; none for face crops."""
    detector: str | None = None
    """YuNet's ONNX file, instead of the download."""
    landmarks: str | None = None
    """Your own points: a CSV file, a .pts file, or a directory of those."""
    landmarker: str | None = None
    """A file from train-landmarks, instead of the shipped one."""


@dataclass
class Data(Faces):
    """The data set."""

    path: str | None = None
    """LFW, a directory of classes, or a CSV file of pairs. If None, LFW is downloaded."""
    annotations: bool | str | None = None
    """Dantone's file for LFW; by default the one in LFW's directory, if any; or false for none."""
    rendered: dict[str, int | float] | None = None
    """The arguments of `RenderedFaces`, to use it instead of files."""
    folds: Annotated[int, Ge(2)] = 10
    seed: Annotated[int, Ge(0)] = 0
    textures: dict[str, int] | None = field(default=None, repr=False)
    """The arguments of `generate_textures`, to use it instead of files."""


@dataclass
class Alignment(_Section):
    """The crop. The default is the thesis's."""

    size: tuple[CropSide, CropSide] | None = None
    """Height and width."""
    eyes: tuple[tuple[float, float], tuple[float, float]] | None = None
    """The target (x, y) of the left and the right eye."""
    by: Literal["eyes", "landmarks", "pose", "none"] = "eyes"
    """With none, images need not be faces: each is used whole, and resized if there is a size."""
    standardize: bool = field(default=False, repr=False)
    """Gives each crop's centre a fixed mean and contrast, since GRAB's threshold is absolute."""
    colour: bool = field(default=False, repr=False)
    """Keeps the red, green and blue channels, instead of their luma."""


@dataclass
class Features(_Section):
    """GRAB histograms."""

    scales: list[float | tuple[float, float]] = field(default_factory=lambda: [9.0])
    """For example [3, 9, [7, 9]]: a pair is horizontal, then vertical."""
    grid: tuple[int, int] = (8, 8)
    """Rows and columns of regions."""
    blur: int | str = 3
    """An odd window size, scale or block."""
    threshold: float | list[float] = 0.0
    """A fraction of the pixel range: one value, or one for each scale."""
    bit_order: str = "grab"
    """grab or lbp."""
    patterns: str | list[int] = "all"
    """all, uniform, rotation-invariant, rotation-invariant-uniform, or the bin of each code."""
    norm: str = "l1"
    """counts, l1 or sqrt."""
    lighting: str | None = None
    """self_quotient, dxx, dyy, laplacian, or null."""
    temperature: float | None = None
    """Makes the histograms soft. A fraction of the pixel range."""
    straight_through: bool = False
    """With a temperature: hard values, and the soft gradient."""
    neighbourhood: str = field(default="square", repr=False)
    """square or circle."""


@dataclass
class Patches(_Section):
    """The arguments of `LandmarkRegions`, which replace the grid."""

    parts: list[str]
    cells: int = 4
    side: int = 6


@dataclass
class ViewConfig(_Section):
    """One crop and one descriptor."""

    alignment: Alignment = field(default_factory=Alignment)
    features: Features = field(default_factory=Features)
    patches: Patches | None = None
    descriptor: Component | None = None
    """Replaces GRAB, and so `features` and `patches`."""


@dataclass
class Piecewise(_Section):
    """The settings of `PiecewiseScales`, whose base is the method's one scale."""

    rule: str = "tertiles"
    overlap: bool = False
    smooth: float = 0.0
    steps: Annotated[int, Ge(0)] = 0
    """Gradient steps on the continuous rule."""
    least_confidence: float = 0.5
    """A face whose landmarks have a lower confidence gets the base scale."""


@dataclass
class Mesh(_Section):
    """The settings of `MeshCues` and `load_head`."""

    pose: str = "least_squares"
    remove_hidden: bool = True
    file: str | None = None
    points: list[int] | None = None


@dataclass
class Density(_Section):
    """The arguments of `apply_density`."""

    use: str
    c: float = 1.0


@dataclass
class SVM(_Section):
    """An RBF SVM. Every combination of these values is cross-validated."""

    C: Annotated[list[PositiveFloat], MinLen(1)] = field(
        default_factory=lambda: [2.0**k for k in range(-5, 16, 2)]
    )
    gamma: Annotated[list[PositiveFloat], MinLen(1)] = field(
        default_factory=lambda: [2.0**k for k in range(-15, 4, 2)]
    )


@dataclass
class Metric(_Section):
    """The arguments of `MetricHead`."""

    dimensions: PositiveInt = 500
    ridge: PositiveFloat = 0.3


@dataclass
class Subspace(Metric):
    """A head that is solved through the Gram matrix of long features."""

    score: Literal["bayes", "cosine"] = "bayes"
    labels: Literal["pairs", "people", "none"] = "pairs"
    """The protocol: image-restricted, unrestricted or unsupervised."""


@dataclass
class Learning(_Section):
    """Per-region scale weights, trained under the metric."""

    operator: list[OperatorPart] = field(default_factory=list)
    """What else is trained, end to end from the pixels."""
    gate: bool = False
    """Whether the weights depend on each face's pose and mesh density."""
    epochs: PositiveInt = 4
    learning_rate: PositiveFloat = 0.03
    batch_size: PositiveInt = 128
    seed: int = 0
    labels: Literal["pairs", "people"] = field(default="pairs", repr=False)
    """The protocol: image-restricted, or unrestricted with pairs mined in each batch."""
    steps: PositiveInt = field(default=32, repr=False)
    """For people: the steps of an epoch, after which the head is solved again."""


@dataclass
class Published(_Section):
    """An accuracy to show beside the measured one."""

    mean: float
    sem: float = 0.0


@dataclass
class Method(_Section):
    """One row of a comparison."""

    name: str
    alignment: Alignment = field(default_factory=Alignment)
    features: Features = field(default_factory=Features)
    patches: Patches | None = None
    views: list[ViewConfig] = field(default_factory=list)
    """Several crops and descriptors instead of one. Their features are concatenated."""
    piecewise: Piecewise | None = None
    mirror: bool = False
    mesh: Mesh | None = None
    density: Density | None = None
    svm: SVM | None = None
    metric: Metric | None = None
    learn: Learning | None = None
    subspace: Subspace | None = None
    model: str | None = None
    """A saved model, which replaces all of the above."""
    match: Literal["nearest", "svm", "rbf_svm", "kernel_ridge", "opencv_lbph"] = "nearest"
    """The classifier for identification."""
    published: Published | None = None
    descriptor: Component | None = field(default=None, repr=False)
    head: Component | None = field(default=None, repr=False)
    learn_weights: bool = field(default=False, repr=False)
    """Whether a classifier of `KERNEL_SOLVERS` learns a weight for each scale."""

    def get_head_name(self) -> str:
        """Returns the head's row of `builders.HEADS`."""
        default = self.head.get("name") if self.head is not None else "euclidean"
        return next((key for key in HEAD_KEYS if getattr(self, key)), str(default))

    def get_views(self) -> list[ViewConfig]:
        single_view = ViewConfig(self.alignment, self.features, self.patches, self.descriptor)
        return self.views or [single_view]

    def is_colour(self) -> bool:
        return self.get_views()[0].alignment.colour

    def get_point_count(self) -> int:
        """Returns the points that each image needs: none, 10 face points, or 68 landmarks."""
        counts, views = {"none": 0, "eyes": 10, "landmarks": 68, "pose": 68}, self.get_views()
        return max(68 if self.piecewise or x.patches else counts[x.alignment.by] for x in views)


@dataclass
class Identification(_Section):
    """Ranks the enrolled labels for each probe, instead of verifying pairs."""

    enrolled: PositiveInt | Annotated[float, Interval(gt=0, lt=1)] = 5
    """Gallery images per label, in random splits: their number, or a fraction of the label's."""
    gallery: ImageList | None = field(default=None, repr=False)
    """A fixed gallery, instead of random splits."""
    probes: ImageList | Annotated[dict[str, ImageList], MinLen(1)] | None = field(
        default=None, repr=False
    )
    """Its probes, or named sets of them. If None, all other images."""


@dataclass
class Experiment(_Section):
    """A whole config file."""

    methods: Annotated[list[Method], MinLen(1)]
    title: str = "Comparison"
    data: Data = field(default_factory=Data)
    differences: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of method names, each reported as the first minus the second."""
    identification: Identification | None = None
    shrink: list[Annotated[float, Interval(ge=1, le=32)]] = field(default_factory=list)
    """Factors by which each pair's second image is downsampled."""


@dataclass(frozen=True)
class Devices:
    """The processes of a job."""

    devices: int = 1
    """Processes on each machine: one for each GPU, or for a share of the cores."""
    nodes: int = 1
    """Machines, each running the same command with MASTER_ADDR, MASTER_PORT and NODE_RANK set."""
