"""The `shardline` command. Each command imports what it needs, so that `--help` is instant."""

import errno
import os
import signal
import sys
import tempfile
from typing import Any

import click

from shardline import __version__
from shardline.errors import CheckError, InputError, ShardlineError, plural
from shardline.flows import api, display, quiet, terminal
from shardline.flows.options import Command, given, pairs, with_settings
from shardline.flows.terminal import say, say_json
from shardline.settings import make_spec

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
spec_file = click.option("--spec", metavar="FILE", help="A TOML file of settings.")
run_folder = click.option(
    "--out", metavar="DIR", help="The run's folder.  [default: shardline-runs/NAME]"
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="shardline")
def cli() -> None:
    """Labelled images to leak-free sharded TFRecords and a trained, evaluated Keras model."""


cli.command_class = Command


def _scratch_file(name: str) -> str:
    """A place for something to look at, away from sources and immutable versions."""
    return os.path.join(tempfile.mkdtemp(prefix="shardline-"), name)


@with_settings(api.RUN)
@cli.command()
@click.argument("source", required=False, metavar="[SPEC.toml | SOURCE]")
@run_folder
def run(source: str | None, out: str | None, **options: Any) -> None:
    """Build, train and evaluate, as a Prefect flow. With no argument, on generated dots."""
    from shardline import dataset, summary

    quiet.silence_console()
    result = api.run(source, out, **given(options))
    display.dataset(summary.describe(dataset.open_dataset(result["dataset"])))
    display.run(result)


@with_settings(api.BUILD)
@cli.command()
@click.argument("source")
@click.argument("out")
def build(source: str, out: str, **options: Any) -> None:
    """Make a dataset, or its next version, from a path, `dots`, file.py:name or SPEC.toml."""
    from shardline import summary

    display.dataset(summary.describe(api.build(source, out, **given(options))))


@cli.command()
@click.argument("path", metavar="DATASET")
@click.option("--sheet", metavar="FILE.png", help="Where to put the picture sheet.")
@as_json
def inspect(path: str, sheet: str | None, as_json: bool) -> None:
    """Show a dataset's counts, classes and statistics, and draw a picture sheet."""
    from shardline import dataset, images, storage, summary

    version = dataset.open_dataset(path)
    picture = summary.picture_sheet(version) if sheet or not as_json else None
    sheet = (storage.absolute(sheet) if sheet else _scratch_file("sheet.png")) if picture else None
    if picture and sheet:
        storage.write(sheet, images.encode(picture, "png"))
    described = summary.describe(version) | {
        "statistics": summary.statistics(version),
        "sheet": sheet,
    }
    say_json(described) if as_json else display.inspection(described)


@with_settings(["runner"])
@cli.command()
@click.argument("path", metavar="DATASET")
@click.option("--repair", is_flag=True, help="Rewrite damaged shards from the source.")
def verify(path: str, repair: bool, **options: Any) -> None:
    """Check every checksum and count, and that no identity is in two splits."""
    from shardline import dataset

    version = dataset.open_dataset(path)
    for name in api.verify(version, repair=repair, **given(options)):
        say(f"Rewrote {name}.")
    leaked = version.manifest.leaked_examples
    leaks = (
        f"{plural(leaked, 'example')} leak, as in the source's split"
        if leaked
        else "no identity is in two splits"
    )
    say(f"{version.path} is whole: {plural(len(version.shards()), 'shard')}, and {leaks}.")


@with_settings(api.AUDIT)
@cli.command()
@click.argument("source", metavar="SOURCE|DATASET")
@click.option("--page", metavar="FILE.html", help="Where to put the page of pairs.")
@as_json
def audit(source: str, page: str | None, as_json: bool, **options: Any) -> None:
    """Report the leaks and label faults of an existing split. Exits 1 on a leak."""
    result = api.audit(source, page=page or _scratch_file("audit.html"), **given(options))
    say_json(result) if as_json else display.audit(result)
    sys.exit(1 if result["leaked_examples"] else 0)


@cli.command()
@click.argument("path", metavar="DATASET")
@click.argument("out")
@click.option("--to", "kind", type=click.Choice(["csv", "coco", "yolo"]), required=True)
def convert(path: str, out: str, kind: str) -> None:
    """Write a dataset's images and split back out, for training elsewhere."""
    from shardline import dataset
    from shardline.beam_jobs import convert as job

    job.convert(dataset.open_dataset(path), out, kind)
    say(out)


@cli.command()
@click.argument("old", metavar="DATASET|OLD")
@click.argument("new", required=False)
@as_json
def diff(old: str, new: str | None, as_json: bool) -> None:
    """Show what changed between two versions; by default, a dataset's newest two."""
    from shardline import dataset, summary

    after = dataset.open_dataset(new or old)
    result = summary.difference(
        dataset.open_dataset(old) if new else dataset.previous(after), after
    )
    say_json(result) if as_json else display.difference(result)


@cli.command()
@click.argument("path", metavar="DATASET")
@click.option(
    "--keep", type=click.IntRange(1), required=True, help="How many of the newest versions to keep."
)
def prune(path: str, keep: int) -> None:
    """Drop old versions. Their identities keep their splits."""
    from shardline.beam_jobs import prune as job

    say(
        "\n".join(f"Removed {version}." for version in job.prune(path, keep))
        or "Nothing to remove."
    )


@with_settings(api.TRAIN)
@cli.command()
@click.argument("dataset")
@click.argument("out")
@spec_file
def train(dataset: str, out: str, spec: str | None, **options: Any) -> None:
    """Train a model, or one for each fold. The same command resumes an interrupted training."""
    say(api.train(dataset, out, spec=spec, **given(options)))


@with_settings(api.TRAIN)
@cli.command()
@click.argument("dataset")
@click.argument("out")
@click.option("--vary", multiple=True, required=True, metavar="SETTING=A,B", help="Values to try.")
@spec_file
def sweep(dataset: str, out: str, vary: list[str], spec: str | None, **options: Any) -> None:
    """Train every combination of the varied settings, and rank them on val."""
    from shardline.flows import steps

    values = {name.replace("-", "_"): text.split(",") for name, text in pairs(vary, "vary").items()}
    results = steps.sweep(dataset, out, make_spec(spec, api.TRAIN, given(options)), values)
    rows = ([*result["settings"].values(), result["val"], result["model"]] for result in results)
    terminal.table([*values, f"val {results[0]['metric']}", "model"], rows)


@with_settings(api.EVALUATE)
@cli.command()
@click.argument("model")
@click.argument("dataset", required=False)
@click.option("--out", metavar="DIR", help="Where the report goes.  [default: MODEL/evaluation]")
@as_json
def evaluate(
    model: str, dataset: str | None, out: str | None, as_json: bool, **options: Any
) -> None:
    """Score a model, leaving out whatever it was trained or tuned on."""
    result = api.evaluate(model, dataset, out=out, **given(options))
    if as_json:
        say_json(result)
    else:
        display.metrics(result)
        say(f"Report: {result['report']}")


@cli.command()
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", metavar="FILE", help="Write here instead of to standard output.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["jsonl", "csv", "coco"]),
    help="[default: by --out's ending, else jsonl]",
)
@click.option(
    "--draw", metavar="DIR", help="Also write each image with its prediction drawn on it."
)
def predict(
    model: str, inputs: list[str], out: str | None, kind: str | None, draw: str | None
) -> None:
    """Predict for image files, folders or tables, in the original pixels."""
    from shardline.flows import predictions

    predictions.predict_to_file(model, inputs, out, kind, draw)


@cli.command()
@click.argument("model")
@click.argument("dataset", required=False)
@click.option("--out", metavar="DIR", help="Where the files go.  [default: MODEL/export]")
@click.option("--int8", is_flag=True, help="Quantise the LiteRT file, calibrated on train.")
@as_json
def export(model: str, dataset: str | None, out: str | None, int8: bool, as_json: bool) -> None:
    """Write a SavedModel and a LiteRT file, and compare them with the Keras model."""
    results = api.export(model, dataset, out=out, int8=int8)
    say_json(results) if as_json else display.exports(results)


@with_settings(["train"])
@cli.command()
@click.argument("dataset")
@spec_file
@as_json
def diagnose(dataset: str, spec: str | None, as_json: bool, **options: Any) -> None:
    """Say whether input or compute limits a training, and what to change."""
    from shardline.flows import steps

    result = steps.diagnose(dataset, make_spec(spec, ["train"], given(options)))
    say_json(result) if as_json else display.diagnosis(result)


@cli.command()
@click.argument("folder", metavar="DIR")
@click.argument("names", nargs=-1, metavar="[RUN]...")
@as_json
def runs(folder: str, names: list[str], as_json: bool) -> None:
    """List a pipeline's runs, or compare those named. A star marks the current one."""
    from shardline.flows.runs import Runs

    history = Runs(folder)
    if not (finished := history.finished()):
        raise InputError(f"{folder} has no finished run. Give the --out folder of `shardline run`.")
    chosen = map(history.find, names) if names else finished
    listed = [
        one.model_dump(exclude={"profile"}) | {"is_current": one.name == history.current()}
        for one in chosen
    ]
    say_json(listed) if as_json else (display.comparison if names else display.runs)(listed)


@cli.command()
@click.argument("folder", metavar="DIR")
@click.argument("name", required=False, metavar="[RUN]")
def rollback(folder: str, name: str | None) -> None:
    """Make an earlier run's model current; by default, the one promoted before."""
    from shardline.flows.runs import Runs

    say(f"Run {Runs(folder).roll_back(name).name} is now current.")


def _scheduled(command: Any) -> Any:
    for option in (
        click.option("--name", help="The deployments' name.  [default: the spec's]"),
        click.option("--timezone", help="The schedule's time zone.  [default: this machine's]"),
        click.option("--cron", help='When to run, such as "0 2 * * *".'),
        run_folder,
        click.argument("source", metavar="SPEC.toml"),
    ):
        command = option(command)
    return command


@cli.command()
@_scheduled
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=4200,
    show_default=True,
    help="For the server, if one is started.",
)
def serve(
    source: str,
    out: str | None,
    cron: str | None,
    timezone: str | None,
    name: str | None,
    port: int,
) -> None:
    """Run the pipeline on a schedule and from the Prefect UI, on this machine."""
    spec, folder = api.prepare_run(source, out, {})
    from shardline.flows import deployments

    schedule = deployments.schedule_of(cron, timezone)
    deployments.serve(spec, folder, name or api.name_of(source, spec), schedule, port)


@cli.command()
@_scheduled
@click.option("--pool", required=True, help="The work pool.")
@click.option(
    "--job-variables", metavar="FILE.yaml", help="The pool's job variables, such as the image."
)
def deploy(
    source: str,
    out: str | None,
    cron: str | None,
    timezone: str | None,
    name: str | None,
    pool: str,
    job_variables: str | None,
) -> None:
    """Register the flows on a work pool of a Prefect server or Prefect Cloud."""
    spec = make_spec(source, (), {})
    from shardline.flows import deployments

    schedule, variables = (
        deployments.schedule_of(cron, timezone),
        deployments.read_job_variables(job_variables),
    )
    folder = api.run_folder(source, spec, out)
    for registered in deployments.deploy(
        spec, folder, name or api.name_of(source, spec), schedule, pool, variables
    ):
        say(registered)


def main() -> None:
    # As an exception, a request to stop unwinds through everything that ends a child or a job.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with terminal.showing_progress():
            cli.main(standalone_mode=False)
        return
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        say("Interrupted. The same command resumes.", error=True)
        sys.exit(130)
    except ShardlineError as error:
        failure = error
    except OSError as error:
        failure = _explained(error)
    say(f"Error: {failure}", error=True)
    sys.exit(failure.exit_status)


def _explained(error: OSError) -> ShardlineError:
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return CheckError(
            f"{where}{error.strerror}. Free some space; the same command then resumes."
        )
    if error.errno and not isinstance(error, ConnectionError):
        return InputError(f"{where}{error.strerror}. Check the path and its permissions.")
    return CheckError(str(error))
