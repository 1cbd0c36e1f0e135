"""Every setting, declared once: the TOML file, the command's options and the Prefect form."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from shardline.errors import suggest

SPLITS = ("train", "val", "test")
MAX_EXAMPLES = 50_000_000
MAX_SIDE = 8192
MAX_FPS = 10_000

Format = Literal[
    "auto", "voc", "coco", "yolo", "labelme", "cvat", "labelstudio", "via", "kitti", "folders",
    "table", "idx", "records", "tfrecord", "webdataset", "python", "masks", "mot", "dlc",
]  # fmt: skip
TaskName = Literal[
    "auto", "classification", "objects", "table", "masks", "keypoints", "multilabel", "regression"
]  # fmt: skip
Role = Literal[
    "image", "label", "split", "id", "xmin", "ymin", "xmax", "ymax", "x", "y", "box_width",
    "box_height", "x_centre", "y_centre", "width", "height", "crowd", "frame", "start", "end",
]  # fmt: skip
_BOUNDS = {"ge": "from", "gt": "above", "le": "up to"}
_SEEDS: dict[str, Any] = {"ge": 0, "le": 2**31 - 1}


def setting(default: Any, description: str, *, flag: str | None = None, **limits: Any) -> Any:
    """Declares a setting. `flag` names its command-line option where that is not its own name.

    The range and default join the description, which is all that Prefect's form shows of them.
    """
    bounds = [f"{words} {limits[key]:,}" for key, words in _BOUNDS.items() if key in limits]
    description += f" {' '.join(bounds).capitalize()}." if bounds else ""
    if default not in (None, [], {}) and "Default" not in description:
        shown = ",".join(default) if isinstance(default, list) else str(default).lower()
        description += f" Default: {shown}."
    extra: Any = {"flag": flag} if flag else None
    return Field(default, description=description, json_schema_extra=extra, **limits)


def _compiles(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a valid regular expression ({error})") from None
    return text


def _rises(levels: list[float] | None) -> list[float] | None:
    if levels is not None and (len(levels) != 2 or levels[0] >= levels[1]):
        raise ValueError("give a lower and a higher value, such as 0,4095")
    return levels


Pattern = Annotated[str, AfterValidator(_compiles)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Dots(Section):
    """The generated source."""

    image_size: int = setting(112, "Side of each image, in pixels.", ge=8, le=2048)
    dot_size: int = setting(5, "Side of each square, in pixels.", ge=1, le=512)
    colors: list[str] = setting(
        ["red", "green", "blue"],
        "The classes: colour names or #rrggbb, such as red,blue.",
        min_length=1,
    )
    dots_per_image: int = setting(
        1, "Each image has from one to this many dots. They never touch.", ge=1, le=100
    )
    frames_per_scene: int = setting(10, "Images that share one background and identity.", ge=1)
    background: str = setting("stars", "`stars`, `black`, or a photo or folder of photos to crop.")

    @model_validator(mode="after")
    def _dots_fit(self) -> Self:
        room = math.ceil(self.image_size / (2 * self.dot_size + 1) - 0.5) ** 2
        if self.dot_size >= self.image_size or self.dots_per_image > max(1, room // 2):
            raise ValueError(
                f"{self.dots_per_image} dot(s) of {self.dot_size} pixels do not fit in an image of "
                f"{self.image_size}. Lower dot_size or dots_per_image, or raise image_size"
            )
        return self


class Table(Section):
    """Tables: CSV, TSV, .xlsx, JSON Lines and Parquet."""

    columns: dict[Role, str] = setting(
        {}, "Columns whose names are not the usual ones, as role=name, such as label=outcome."
    )
    targets: list[str] = setting(
        [], "Several columns of labels: numbers to predict, or a 0 or 1 for each class."
    )
    ignore_columns: list[str] = setting([], "Columns that are neither features nor classes.")
    categorical: list[str] = setting([], "Feature columns whose numbers are codes, not amounts.")
    labels_file: str | None = setting(None, "A file of labels, one for each line of the source.")
    header: bool | None = setting(None, "Whether the first row names the columns. Default: detect.")
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark. Default: detect.")


class Records(Section):
    """Fixed-length binary records: a label, then uint8 pixels."""

    header_bytes: int = setting(0, "Bytes before the first record of each file.", ge=0)
    record_bytes: int | None = setting(None, "Bytes in each record, with its label.", ge=2)
    label_offset: int = setting(0, "Where the label's byte is in the record.", ge=0)
    image_shape: list[Annotated[int, Field(ge=1, le=MAX_SIDE)]] | None = setting(
        None,
        "Height, width and channels of the pixels that end each record. Default: a square.",
        min_length=3,
        max_length=3,
    )
    channels_first: bool = setting(True, "Pixels come one colour plane at a time, as in CIFAR.")


class Data(Section):
    """What to read, and how to store it."""

    source: str = setting("dots", "A path, `dots`, or `file.py:name`.", min_length=1)
    format: Format = setting("auto", "The source's format.")
    task: TaskName = setting("auto", "What to learn. Default: what the labels say.")
    images: str | None = setting(None, "The folder of images, if it is not beside the labels.")
    exclude: list[str] = setting([], "Files to leave out, as patterns such as `blurry/*`.")
    class_from: Pattern | None = setting(
        None,
        "For images without label files: `folder` for the folder that each is in, or a regular "
        "expression on the relative path. Default: the first folder in which the paths differ.",
    )
    rename: dict[str, str] = setting({}, "Classes to rename or merge, as old=new.")
    corrections: str | None = setting(
        None, "A CSV file of examples to label anew or drop. The source stays as it is."
    )
    examples: int | None = setting(
        None,
        "How many examples to generate (3,000 dots by default) or take from Python code.",
        ge=1,
        le=MAX_EXAMPLES,
    )
    fps: float | None = setting(
        None,
        "Frames to take from each second of a video. Default: 2, or every frame that has labels.",
        gt=0,
        le=MAX_FPS,
    )
    encoding: Literal["auto", "encoded", "raw", "png", "jpeg"] = setting(
        "auto", "How to store pixels. `auto` is `raw` for dots and binary records, else `encoded`."
    )
    resize: int | None = setting(
        None, "Shrink images whose longer side has more pixels than this.", ge=8, le=MAX_SIDE
    )
    levels: Annotated[list[float] | None, AfterValidator(_rises)] = setting(
        None,
        "The values of deep images that become black and white. Default: the range of their bits.",
    )
    max_rejected: float = setting(
        0.05, "The build fails if a larger share of the examples is rejected.", ge=0, le=1
    )
    trust: bool = setting(
        False, "Publish even if the labels look wrong, or are read in another way than last time."
    )
    dots: Dots = Dots()
    table: Table = Table()
    records: Records = Records()


class Split(Section):
    """How examples are divided."""

    identity: Pattern | None = setting(
        None,
        "What must not be in two splits: a column, `folder`, `file`, or a regular expression on "
        "the relative path. Default: what the source says.",
    )
    shares: dict[str, float] | Literal["source"] | None = setting(
        None,
        "Shares such as train=0.8,val=0.1,test=0.1, which ignore the source's split; or `source` "
        "to keep that exactly. Default: the source's split without its leaks, else 0.8/0.1/0.1.",
        flag="split",
    )
    seed: int = setting(
        0,
        "Seeds generated examples, the split and the order of records.",
        title="Seed of the split",
        **_SEEDS,
    )
    stratify: bool = setting(False, "Hold the shares within each class too.")
    folds: int | None = setting(None, "Make this many folds for cross-validation.", ge=3, le=20)
    time: Pattern | None = setting(
        None,
        "Split by time, oldest in train: a column, or a regular expression on the relative path.",
    )
    copies: Literal["near", "exact"] = setting(
        "near", "Join edited copies, overlaps and near frames too, or only identical images."
    )
    resplit: bool = setting(False, "Assign everything afresh, whatever earlier versions did.")

    @field_validator("shares", mode="before")
    @classmethod
    def _shares_are_whole(cls, value: Any) -> Any:
        if value is None or value == "source":
            return value
        try:
            if isinstance(value, str):
                value = dict(part.split("=") for part in value.split(","))
            shares = {name.strip().lower(): float(share) for name, share in value.items()}
        except (ValueError, AttributeError, TypeError):
            raise ValueError("write shares as train=0.8,val=0.1,test=0.1, or `source`") from None
        if unknown := set(shares) - set(SPLITS):
            raise ValueError(f'"{min(unknown)}" is not a split. Use train, val and test')
        if not abs(sum(shares.values()) - 1) < 0.011 or min(shares.values()) < 0:
            raise ValueError(
                f"shares lie from 0 to 1 and add up to 1, not {sum(shares.values()):g}"
            )
        if not shares.get("train"):
            raise ValueError("train needs a share above 0")
        return {name: shares[name] for name in SPLITS if shares.get(name)}

    @model_validator(mode="after")
    def _one_way_to_divide(self) -> Self:
        if self.folds and (self.shares or self.time):
            raise ValueError("folds cannot be combined with shares or time. Remove one")
        if self.time and (self.shares == "source" or self.stratify):
            raise ValueError("time cannot be combined with stratify or the source's split")
        return self


class Runner(Section):
    """Where Beam jobs run. No setting here changes a dataset's bytes."""

    name: Literal["local", "dask", "flink", "spark", "dataflow", "portable"] = setting(
        "local",
        "The Beam runner. `portable` reaches any job server.",
        flag="runner",
        title="Runner",
    )
    workers: int | None = setting(
        None,
        "Processes at work, here or on Flink. Default: one per core, or the cluster's.",
        ge=1,
        le=1024,
    )
    beam_options: dict[str, str] = setting(
        {}, "Beam pipeline options, as KEY=VALUE.", flag="beam-option"
    )


class Augment(Section):
    """Random changes to training images. No default mirrors or turns them, or shifts their hue."""

    flip: Literal["none", "horizontal", "vertical", "both"] = setting(
        "none", "Mirror images. Only where a mirror image keeps its label."
    )
    turn: float = setting(
        0, "Turn images by up to this many degrees. A box grows to hold its corners.", ge=0, le=180
    )
    quarter_turns: bool = setting(
        False, "Turn images by random right angles. For views from above, and microscopes."
    )
    scale: float = setting(0.2, "Zoom in or out by up to this share.", ge=0, le=0.9)
    shift: float = setting(0.1, "Move the crop by up to this share of the side.", ge=0, le=0.5)
    brightness: float = setting(0.15, "Change brightness by up to this share.", ge=0, le=0.9)
    contrast: float = setting(0.15, "Change contrast by up to this share.", ge=0, le=0.9)
    saturation: float = setting(0.15, "Change saturation by up to this share.", ge=0, le=0.9)


class Train(Section):
    """The network and how it learns."""

    network: str = setting(
        "auto",
        "`auto` (pretrained for photos, else a small network), `dinov2`, `convnet`, `heatmap`, "
        "`tutorial`, a backbone such as `timm/resnet18.a1_in1k`, or `file.py:function`.",
    )
    epochs: int | None = setting(None, "The most epochs. Default: by the data's size.", ge=1)
    patience: int | None = setting(
        None, "Stop after this many epochs without a better `val` score. Default: half.", ge=1
    )
    batch_size: int | None = setting(
        None, "The global batch, over all replicas. Default: by the network.", ge=1, le=65536
    )
    learning_rate: float | None = setting(
        None, "The peak rate. Default: the network's, scaled to the batch.", gt=0
    )
    input_size: int | None = setting(
        None, "The longer side of the network's input. Default: by the data.", ge=16, le=2048
    )
    replicas: int | None = setting(
        None, "Replicas, on logical devices if need be. Default: one per GPU.", ge=1, le=64
    )
    seed: int = setting(
        0,
        "Seeds the weights, the order and the augmentation.",
        title="Seed of the training",
        **_SEEDS,
    )
    from_model: str | None = setting(None, "An earlier model to fine-tune.", flag="from")
    cache: Literal["auto", "memory", "disk", "none"] = setting(
        "auto", "Where decoded images are kept between epochs. `none` also stores no features."
    )
    augment: bool | None = setting(
        None, "Augment images. Default: yes, except generated ones and for regression."
    )
    augmentation: Augment = Augment()
    transform: str | None = setting(
        None, "`file.py:function`, applied to each training example in worker processes."
    )
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = setting(
        "auto", "`auto` is mixed precision on GPUs that have it, else float32."
    )
    tensorboard: bool = setting(False, "Write TensorBoard logs.")
    profile: bool = setting(False, "Profile the second epoch for TensorBoard.")


class Evaluate(Section):
    """How a model is scored."""

    split: Literal["train", "val", "test"] = setting(
        "test", "The split to score.", title="Split to score"
    )
    max_distance: float | None = setting(
        None,
        "How near a right prediction is, as a share of the longer side. Default: 0.05 for a new "
        "model, else the model's own.",
        gt=0,
        le=1,
    )

    @property
    def training_distance(self) -> float:
        """The `max_distance` that a new model is tuned for."""
        return self.max_distance or 0.05


class Gate(Section):
    """When a newly trained model replaces the current one. All of it is judged on `val`."""

    metric: str | None = setting(
        None,
        "The metric to compare. Default: `ap` for objects (`f1` for dots and dense scenes), "
        "`miou` for masks, `pck` for keypoints, `map` for several labels, `mae` for regression, "
        "else `auc` or `accuracy`.",
    )
    margin: float = setting(0, "How much better than the current model the new one must be.", ge=0)
    floors: dict[str, float] = setting(
        {}, "The worst that each metric may be, such as f1=0.8. For errors, that is the most."
    )
    max_drift: float | None = setting(
        None,
        "The most that classes, sizes or features may have shifted since the current model.",
        ge=0,
        le=1,
    )
    fine_tune: bool = setting(False, "Start from the current model instead of afresh.")
    notify: str | None = setting(
        None,
        "A Prefect notification block, as type/name, to tell when a model is held back.",
        pattern=r"^[\w-]+/[\w-]+$",
    )

    @model_validator(mode="after")
    def _known_metrics(self) -> Self:
        from shardline.tasks import METRICS  # Here, so that `--help` need not wait for Arrow.

        for name in (*filter(None, [self.metric]), *self.floors):
            if name not in METRICS:
                raise ValueError(f'"{name}" is not a metric. {suggest(name, METRICS).rstrip(".")}')
        return self


class Flow(Section):
    """How Prefect runs the steps."""

    retries: int = setting(2, "Further tries of a step after a transient failure.", ge=0, le=20)
    retry_seconds: float = setting(10, "The pause before such a try.", ge=0)
    timeout_seconds: float | None = setting(None, "The longest that one step may take.", gt=0)


class Spec(Section):
    """All the settings of a run."""

    data: Data = Data()
    split: Split = Split()
    runner: Runner = Runner()
    train: Train = Train()
    evaluate: Evaluate = Evaluate()
    gate: Gate | None = Field(
        default=None, description="Without one, a new model always becomes current."
    )
    flow: Flow = Flow()

    def of_dataset(self) -> dict[str, Any]:
        """The settings that a manifest records."""
        return self.model_dump(
            mode="json",
            include={"data", "split"},
            exclude={"data": {"trust"}, "split": {"resplit"}},
        )

    @model_validator(mode="after")
    def _one_model_to_gate(self) -> Self:
        if self.gate and self.split.folds:
            raise ValueError("a gate judges one model, and folds give several. Remove one of them")
        return self
