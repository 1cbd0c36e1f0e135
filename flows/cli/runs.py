"""The commands that start, schedule, list and roll back runs."""

from typing import Any

import click

from shardline.config.settings import make_spec
from shardline.dataset import open_dataset
from shardline.errors import InputError
from shardline.flows import api
from shardline.flows.cli import display
from shardline.flows.cli.options import as_json, command
from shardline.flows.cli.terminal import say
from shardline.flows.orchestration import prefect_setup
from shardline.model.registry.runs import Runs

run_folder = click.option(
    "--out", metavar="DIR", help="The run's folder.  [default: shardline-runs/NAME]"
)


@command(api.RUN)
@click.argument("source", required=False, metavar="[SPEC.toml | SOURCE]")
@run_folder
def run(source: str | None, out: str | None, **settings: Any) -> None:
    """Build, train and evaluate, as a Prefect flow. With no argument, on generated dots."""
    prefect_setup.silence_console()
    result = api.run(source, out, **settings)
    display.dataset(open_dataset(result["dataset"]))
    display.run(result)


@command()
@click.argument("folder", metavar="DIR")
@click.argument("names", nargs=-1, metavar="[RUN]...")
@as_json
def runs(folder: str, names: list[str], as_json: bool) -> None:
    """List a folder's runs, or compare those named. A star marks the current one."""
    history = Runs(folder)
    if not (finished := history.finished()):
        raise InputError(f"{folder} has no finished run. Give the --out folder of `shardline run`.")
    chosen, current = map(history.find, names) if names else finished, history.current()
    listed = [r.model_dump(exclude={"profile"}) | {"is_current": r.name == current} for r in chosen]
    display.show(listed, display.comparison if names else display.runs, as_json)


@command()
@click.argument("folder", metavar="DIR")
@click.argument("name", required=False, metavar="[RUN]")
def rollback(folder: str, name: str | None) -> None:
    """Make an earlier run's model current; by default, the one promoted before."""
    say(f"Run {Runs(folder).roll_back(name).name} is now current.")


def _scheduled(function: Any) -> Any:
    for option in (
        click.option("--name", help="The deployments' name.  [default: the spec's]"),
        click.option("--timezone", help="The schedule's time zone.  [default: this machine's]"),
        click.option("--cron", help='When to run, such as "0 2 * * *".'),
        run_folder,
        click.argument("source", metavar="SPEC.toml"),
    ):
        function = option(function)
    return function


@command()
@_scheduled
@click.option(
    "--port", type=click.IntRange(1, 65535), default=4200, help="For a new server.  [default: 4200]"
)
def serve(source: str, out: str | None, name: str | None, port: int, **when: str | None) -> None:
    """Run the pipeline on a schedule and from the Prefect UI, on this machine."""
    spec, folder = api.prepare_run(source, out, {})
    from shardline.flows.orchestration import deployments

    schedule = deployments.schedule_of(**when)
    deployments.serve(spec, folder, name or api.name_of(source, spec), schedule, port)


@command()
@_scheduled
@click.option("--pool", required=True, help="The work pool.")
@click.option("--job-variables", metavar="FILE.yaml", help="For the pool, such as its image.")
def deploy(
    source: str, out: str | None, name: str | None, pool: str, job_variables: str, **when: str
) -> None:
    """Register the flows on a work pool of a Prefect server or Prefect Cloud."""
    spec = make_spec(source, (), {})
    from shardline.flows.orchestration import deployments

    schedule = deployments.schedule_of(**when)
    variables = deployments.read_job_variables(job_variables)
    folder, name = api.run_folder(source, spec, out), name or api.name_of(source, spec)
    say("\n".join(deployments.deploy(spec, folder, name, schedule, pool, variables)))
