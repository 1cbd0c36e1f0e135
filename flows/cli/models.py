"""The commands that train, score and use models."""

import tempfile
from typing import Any

import click

from shardline.config.settings import make_spec
from shardline.errors import CheckError, plural
from shardline.flows import api, predictions
from shardline.flows.cli import display, terminal
from shardline.flows.cli.options import as_json, command
from shardline.flows.cli.terminal import say, say_json
from shardline.imaging.videos import DEFAULT_FPS
from shardline.model import api as models
from shardline.model.registry import sweep as sweeps

_FORMATS = click.Choice(predictions.FORMATS)
spec_file = click.option("--spec", metavar="FILE", help="A TOML file of settings.")


@command(api.TRAIN)
@click.argument("dataset")
@click.argument("out")
@spec_file
def train(dataset: str, out: str, spec: str | None, **settings: Any) -> None:
    """Train a model, or one for each fold. The same command resumes an interrupted training."""
    say(api.train(dataset, out, spec=spec, **settings))


@command(api.TRAIN)
@click.argument("dataset")
@click.argument("out")
@click.option("--vary", multiple=True, required=True, metavar="SETTING=A,B", help="Values to try.")
@spec_file
def sweep(dataset: str, out: str, vary: list[str], spec: str | None, **settings: Any) -> None:
    """Train every combination of the varied settings, and rank them on val."""
    values = sweeps.from_texts(vary)
    results = sweeps.sweep(dataset, out, make_spec(spec, api.TRAIN, settings), values)
    rows = ([*result["settings"].values(), result["val"], result["model"]] for result in results)
    terminal.table([*values, f"val {results[0]['metric']}", "model"], rows)


@command(api.EVALUATE)
@click.argument("model")
@click.argument("dataset", required=False)
@click.option("--out", metavar="DIR", help="For the report.  [default: MODEL/evaluation[-SUFFIX]]")
@as_json
def evaluate(
    model: str, dataset: str | None, out: str | None, as_json: bool, **settings: Any
) -> None:
    """Score a model, leaving out whatever it was trained or tuned on."""
    result = api.evaluate(model, dataset, out=out, **settings)
    if as_json:
        say_json(result)
    else:
        display.metrics(result)
        say(f"Report: {result['report']}")


@command()
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", metavar="FILE", help="Write here instead of to standard output.")
@click.option("--format", "kind", type=_FORMATS, help="[default: by --out's ending, else jsonl]")
@click.option("--draw", metavar="DIR", help="Also write each image with its prediction on it.")
@click.option("--min-confidence", type=float, metavar="X", help="[default: the model's own]")
@click.option(
    "--fps", default=DEFAULT_FPS, metavar="X", show_default=True, help="Frames a second of video."
)
def predict(model: str, inputs: list[str], **options: Any) -> None:
    """Predict for images, videos, folders or tables, in the original pixels."""
    predictions.predict_to_file(model, inputs, **options)


@command()
@click.argument("model")
@click.argument("dataset", required=False)
@click.option("--out", metavar="DIR", help="Where the files go.  [default: MODEL/export]")
@click.option("--int8", is_flag=True, help="Quantise the LiteRT file, calibrated on train.")
@as_json
def export(model: str, dataset: str | None, out: str | None, int8: bool, as_json: bool) -> None:
    """Write SavedModel, LiteRT and ONNX files, and compare them with the Keras model."""
    display.show(api.export(model, dataset, out=out, int8=int8), display.exports, as_json)


@command(["train"])
@click.argument("dataset")
@spec_file
@as_json
def diagnose(dataset: str, spec: str | None, as_json: bool, **settings: Any) -> None:
    """Say whether input or compute limits a training, and what to change."""
    result = models.diagnose(dataset, make_spec(spec, ["train"], settings))
    display.show(result, display.diagnosis, as_json)


@command()
def check_gpu() -> None:
    """Train briefly on generated dots, to check that this machine's GPUs are used rightly."""
    with tempfile.TemporaryDirectory() as folder:
        dots = api.build("dots", f"{folder}/dots", examples=600, image_size=32)
        checks = models.check_gpu(dots.path, folder)
    rows = (["yes" if holds else "NO", claim, detail] for claim, holds, detail in checks)
    terminal.table(["holds", "check", ""], rows)
    if failed := sum(not holds for _, holds, _ in checks):
        raise CheckError(f"{plural(failed, 'check')} failed.")


@command()
@click.argument("model")
def mend(model: str) -> None:
    """Stop a model saved by 0.2.0, or all in a run folder, from running in training mode."""
    for file, changed in models.mend(model).items():
        say(f"{file}: {'mended' if changed else 'needs no mending'}")
