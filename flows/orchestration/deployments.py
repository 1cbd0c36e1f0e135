"""Serving the flows from this machine, and registering them on a work pool."""

from shardline.flows.orchestration import prefect_setup  # noqa: F401  # isort: skip

import contextlib
import signal
from collections.abc import Sequence
from typing import Any, NamedTuple

import prefect
import tzlocal
import yaml
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import ParameterSchema

from shardline.beam_jobs.execution import clusters
from shardline.config.spec import Spec
from shardline.errors import InputError
from shardline.flows import api, pipeline
from shardline.flows.orchestration import forms, own_server
from shardline.progress import log
from shardline.runtime import storage

_POLL_SECONDS = 2


class _Offer(NamedTuple):
    """What one deployment offers in the UI."""

    tag: str
    parameters: dict[str, Any]
    scopes: Sequence[str]
    """The settings that its flow uses."""
    first: Sequence[str]
    """The common ones among them."""


def schedule_of(cron: str | None, timezone: str | None) -> Any:
    """The schedule, checked. Without a time zone it is this machine's, as cron's would be."""
    if not cron:
        return None
    try:
        schedule = Cron(cron, timezone=timezone or tzlocal.get_localzone_name())
        CronSchedule(cron=cron, timezone=schedule.timezone)
    except ValueError:
        raise InputError(
            f'"{cron}"{f" in {timezone}" if timezone else ""} is not a schedule. Give five cron '
            'fields, such as "0 2 * * *", and a time zone such as Europe/Paris.'
        ) from None
    return schedule


def read_job_variables(path: str | None) -> dict[str, Any]:
    try:
        return {**yaml.safe_load(storage.read(storage.absolute(path)))} if path else {}
    except (yaml.YAMLError, TypeError):
        raise InputError(f"{path} is not a YAML mapping of job variables. Fix it.") from None


def _deployments(spec: Spec, out: str, name: str, schedule: Any, **options: Any) -> list[Any]:
    """The pipeline on its schedule, and each other flow ready to be run by hand on its results."""
    dataset = f"{out}/dataset"
    learning = ["train.epochs", "train.network", "train.learning_rate", "train.input_size"]
    dividing = ["split.identity", "split.shares"]
    offers = {
        pipeline.pipeline: _Offer(
            "all steps",
            {"out": out},
            [*api.RUN, "evaluate", "gate"],
            [*learning, "data.source", *dividing],
        ),
        pipeline.build_dataset: _Offer(
            "build", {"out": dataset}, api.BUILD, ["data.source", *dividing, "data.rename"]
        ),
        pipeline.train_model: _Offer(
            "train", {"dataset": dataset, "out": f"{out}/{pipeline.TRAINED}"}, api.TRAIN, learning
        ),
        pipeline.evaluate_model: _Offer(
            "evaluate",
            {"model": out, "dataset": dataset, "out": f"{out}/evaluation"},
            api.EVALUATE,
            ["evaluate.split", "evaluate.max_distance", "train.replicas"],
        ),
        pipeline.predict_batch: _Offer(
            "predict", {"inputs": [], "model": out, "out": f"{out}/predictions.jsonl"}, [], []
        ),
        pipeline.sweep: _Offer(
            "sweep",
            {"vary": "seed=0,1,2", "dataset": dataset, "out": f"{out}/sweep"},
            [*api.TRAIN, "gate.metric"],
            learning,
        ),
    }
    deployments = []
    for flow, offer in offers.items():
        deployment = flow.to_deployment(
            name,
            schedule=schedule if flow is pipeline.pipeline else None,
            parameters={"spec": spec.model_dump(mode="json"), **offer.parameters},
            tags=[offer.tag],
            # Runs take turns by a lock on their output. Prefect's limit is a lease in its server's
            # memory: a restart would cancel the run that holds it, and never free its slot.
            concurrency_limit=None,
            entrypoint_type=EntrypointType.MODULE_PATH,
            **options,
        )
        # Prefect has no public way to give a deployment another form than its flow's signature.
        deployment._parameter_openapi_schema = _form(flow, spec, offer)
        deployments.append(deployment)
    return deployments


def _form(flow: Any, spec: Spec, offer: _Offer) -> ParameterSchema:
    """The flow's own parameters, and its settings. What is most often changed comes first."""
    settings = {"settings": forms.schema(spec, [*offer.scopes, "flow"], offer.first)}
    own = {n: flow.parameters.properties[n] | {"title": n.capitalize()} for n in offer.parameters}
    asked = {name: own.pop(name) for name in ("inputs", "vary", "model") if name in own}
    fields = forms.in_order(asked | settings | own if offer.first else asked | own | settings)
    return ParameterSchema(properties=fields, required=list(offer.parameters))


def serve(spec: Spec, out: str, name: str, schedule: Any, port: int) -> None:
    """Runs the deployments until interrupted, on a server of its own if none is configured."""
    if callable(signal.getsignal(signal.SIGINT)):
        # asyncio stops cleanly at Ctrl-C only if Python's default handler is in place.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), own_server.running(port):
        log.info("Serving %s. The Prefect UI is at %s", name, get_current_settings().ui_url)
        deployments = _deployments(spec, out, name, schedule)
        prefect.serve(*deployments, print_starting_message=False, query_seconds=_POLL_SECONDS)


def deploy(
    spec: Spec, out: str, name: str, schedule: Any, pool: str, job_variables: dict[str, Any]
) -> list[str]:
    """Registers the deployments on a work pool, and returns their names."""
    clusters.check_no_secret(spec.runner)
    if not own_server.is_configured():
        raise InputError(
            "No Prefect server is configured. Set PREFECT_API_URL, or use `shardline serve`."
        )
    with prefect.get_client(sync_client=True) as client:
        try:
            kind = client.read_work_pool(pool).type
        except ObjectNotFound:
            remedy = "Make it with `prefect work-pool create`."
            raise InputError(f'The server has no work pool "{pool}". {remedy}') from None
    if kind != "process" and not storage.is_remote(out) and "volumes" not in job_variables:
        raise InputError(
            f"Results in {out} would vanish with the {kind} container. Give --out at s3:// or "
            "gs://, or mount volumes."
        )
    deployments = _deployments(
        spec, out, name, schedule, work_pool_name=pool, job_variables=job_variables
    )
    for deployment in deployments:
        try:
            deployment.apply()
        except Exception as error:  # Prefect wraps the server's answer in several kinds.
            raise InputError(f"The server refused {deployment.flow_name}/{name}: {error}") from None
    return [f"{deployment.flow_name}/{name}" for deployment in deployments]
