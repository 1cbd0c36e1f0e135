"""The cluster runners: what each needs, and the options that Beam gets for it."""

import importlib
import ipaddress
import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from shardline.config.spec import Runner, Spec
from shardline.errors import InputError
from shardline.runtime import storage, workers


class Kind(NamedTuple):
    beam_runner: str
    needs: tuple[str, ...] = ()
    """Beam options without which it cannot run."""
    module: str | None = None
    extra: str | None = None
    """Shardline's extra that installs `module`."""
    artifact: str | None = None
    """The Maven artifact of the job server, for a runner whose server Shardline can start."""


KINDS = {
    "dask": Kind(
        "apache_beam.runners.dask.dask_runner.DaskRunner",
        ("dask_client_address",),
        "distributed",
        "dask",
    ),
    "dataflow": Kind(
        "DataflowRunner", ("project", "region", "temp_location"), "google.cloud.storage", "gcp"
    ),
    "portable": Kind("PortableRunner", ("job_endpoint",)),
    "flink": Kind("PortableRunner", artifact="beam-runners-flink-1.20-job-server"),
    "spark": Kind("PortableRunner", artifact="beam-runners-spark-3-job-server"),
}
_SECRET_NAMES = re.compile(r"secret_?access_?key|session_?token", re.IGNORECASE)


def check_reachable(spec: Spec, *paths: str | None) -> None:
    """Refuses, before anything starts, a job that the runner could not do."""
    settings = spec.runner
    if settings.name == "local":
        if settings.beam_options:
            raise InputError("Beam options are for cluster runners. Add --runner, or remove them.")
        return
    kind = KINDS[settings.name]
    check_no_secret(settings)
    _check_options(settings, kind)
    background = spec.data.dots.background if spec.data.source == "dots" else None
    used = (*paths, spec.data.images, None if background in ("stars", "black") else background)
    local = [path for path in used if path and not storage.is_remote(path)]
    if local and not shares_this_disk(settings):
        raise InputError(
            f"{local[0]} is on this machine, where the {settings.name} workers cannot reach it. "
            "Put the source and the output at s3:// or gs://."
        )
    if kind.module:
        try:
            importlib.import_module(kind.module)
        except ImportError:
            raise InputError(
                f"The {settings.name} runner needs Shardline's `{kind.extra}` extra."
            ) from None


def check_no_secret(settings: Runner) -> None:
    """Beam options end up in the runner's logs and UI, and in the parameters of a Prefect run."""
    for key, value in settings.beam_options.items():
        if _SECRET_NAMES.search(f"{key} {value}"):
            raise InputError(
                f"The Beam option {key} holds a secret, which logs would show. Give the workers "
                "their own credentials: a role, or keys in their environment."
            )


def _check_options(settings: Runner, kind: Kind) -> None:
    name, options = settings.name, settings.beam_options
    for key in kind.needs:
        if key not in options:
            raise InputError(f"The {name} runner needs --beam-option {key}=VALUE.")
    # With a malformed location Beam goes looking for credentials and a default bucket.
    for key in ("temp_location", "staging_location") if name == "dataflow" else ():
        if not re.fullmatch(r"gs://[a-z0-9][\w.-]+/.+", options.get(key, options["temp_location"])):
            raise InputError(f"{key} is {options[key]}. Dataflow needs gs://BUCKET/FOLDER.")
    if needs_job_server(settings):
        if not (jar := options.get(key := f"{name}_job_server_jar")):
            raise InputError(
                f"The {name} runner needs a job server. Name a running one with --beam-option "
                f"job_endpoint=HOST:PORT, or its jar with --beam-option {key}=FILE. Beam publishes "
                f"the jar for Maven, as org.apache.beam:{kind.artifact}."
            )
        if not os.path.isfile(jar):
            raise InputError(f"{jar}: no such file. Check --beam-option {key}.")


def needs_job_server(settings: Runner) -> bool:
    """Whether Shardline is to start one."""
    return bool(KINDS[settings.name].artifact) and "job_endpoint" not in settings.beam_options


def is_embedded(settings: Runner) -> bool:
    """Whether the job server that Shardline starts holds the cluster too."""
    options = settings.beam_options
    master = options.get("flink_master") or options.get("spark_master_url") or "local"
    return needs_job_server(settings) and bool(
        re.fullmatch(r"\[local\]|\[auto\]|local(\[.+\])?", master)
    )


def works_in_this_process(settings: Runner) -> bool:
    return beam_options(settings).get("environment_type", "").upper() == "LOOPBACK"


def shares_this_disk(settings: Runner) -> bool:
    if settings.name != "dask":
        return works_in_this_process(settings)
    address = settings.beam_options.get("dask_client_address", "")
    host = urlsplit(address if "://" in address else f"//{address}").hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def beam_options(settings: Runner) -> dict[str, str]:
    """The user's options, over those that spread a job across `workers` processes."""
    if not KINDS[settings.name].artifact:
        return dict(settings.beam_options)
    embedded = is_embedded(settings)
    count = settings.workers or (workers.cores() if embedded else None)
    # Left alone, all the slots of a machine share one Python process. 0 goes by its cores.
    ours = {"sdk_worker_parallelism": str(count or 0)}
    if settings.name == "flink" and count:
        ours["parallelism"] = str(count)
    if embedded:
        ours["environment_type"] = "LOOPBACK"
        if settings.name == "spark":
            ours["spark_master_url"] = f"local[{count}]"
    return ours | settings.beam_options
