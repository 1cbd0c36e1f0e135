"""The keywords of the Python functions, for type checkers. A test keeps them true to the spec."""

import os
from collections.abc import Callable
from typing import Any, Literal, TypedDict

from shardline.config.spec import Augment, Format, Role, TaskName

Path = str | os.PathLike[str]
Cache = Literal["auto", "memory", "disk", "none"]


class Audit(TypedDict, total=False):
    format: Format
    task: TaskName
    images: Path | None
    exclude: list[str]
    class_from: str | None
    rename: dict[str, str]
    corrections: Path | None
    examples: int | None
    fps: float | None
    columns: dict[Role, str]
    targets: list[str]
    ignore_columns: list[str]
    categorical: list[str]
    labels_file: Path | None
    header: bool | None
    decimal: Literal[".", ","] | None
    header_bytes: int
    record_bytes: int | None
    label_offset: int
    image_shape: list[int] | None
    channels_first: bool
    identity: str | None
    copies: Literal["near", "exact"]
    workers: int | None


class Verify(TypedDict, total=False):
    runner: Literal["local", "dask", "flink", "spark", "dataflow", "portable"]
    workers: int | None
    beam_options: dict[str, str]


class Build(Audit, Verify, total=False):
    encoding: Literal["auto", "encoded", "raw", "png", "jpeg"]
    resize: int | None
    levels: list[float] | None
    max_rejected: float
    trust: bool
    image_size: int
    dot_size: int
    colors: list[str]
    dots_per_image: int
    frames_per_scene: int
    background: Path
    split: dict[str, float] | str | None
    seed: int
    stratify: bool
    folds: int | None
    time: str | None
    resplit: bool


class Train(TypedDict, total=False):
    network: Path
    epochs: int | None
    patience: int | None
    batch_size: int | None
    learning_rate: float | None
    input_size: int | None
    replicas: int | None
    seed: int
    from_model: Path | None
    cache: Cache
    augment: bool | None
    flip: Literal["none", "horizontal", "vertical", "both"]
    scale: float
    shift: float
    turn: float
    quarter_turns: bool
    brightness: float
    contrast: float
    saturation: float
    transform: Path | None
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"]
    tensorboard: bool
    profile: bool
    max_distance: float | None


class Evaluate(TypedDict, total=False):
    split: Literal["train", "val", "test"]
    max_distance: float | None
    replicas: int | None


class Run(Build, Train, total=False):
    retries: int
    retry_seconds: float
    timeout_seconds: float | None


class Load(TypedDict, total=False):
    batch_size: int
    image_size: int | tuple[int, int] | None
    channels: int | None
    shuffle: bool | None
    seed: int
    augment: bool | Augment
    transform: Callable[..., Any] | str | None
    cache: Cache
    drop_remainder: bool
    epoch: int
    step: int
    worker: int
    workers: int
    fold: int
