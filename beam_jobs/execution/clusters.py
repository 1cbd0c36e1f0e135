"""Setting up Beam's cluster runners, and getting our code to their workers."""

import base64
import contextlib
import hashlib
import importlib.util
import ipaddress
import os
import pkgutil
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from shardline import __version__
from shardline.config.spec import Runner, Spec
from shardline.errors import InputError
from shardline.runtime import storage

# What workers need besides Beam.
WORKER_REQUIREMENTS = (
    "cloudpickle>=3", "google-crc32c>=1.7", "numpy>=2", "opencv-python-headless>=4.10",
    "pillow>=12", "protobuf>=6", "pyarrow>=21", "pydantic>=2.12", "pyyaml>=6", "simplejpeg>=1.8",
    "xxhash>=3.5",
)  # fmt: skip
_NOT_FOR_WORKERS = ("shardline.flows", "shardline.loader", "shardline.model")
_RUNNERS = {
    "dask": "apache_beam.runners.dask.dask_runner.DaskRunner",
    "dataflow": "DataflowRunner",
    "portable": "PortableRunner",
}
_REQUIRED = {
    "dask": ("dask_client_address",),
    "dataflow": ("project", "region", "temp_location"),
    "portable": ("job_endpoint",),
}
_EXTRAS = {"dask": ("distributed", "dask"), "dataflow": ("google.cloud.storage", "gcp")}


def check_reachable(spec: Spec, *paths: str | None) -> None:
    """Refuses, before anything starts, a job that the runner could not do."""
    settings, options = spec.runner, spec.runner.beam_options
    if settings.name == "local":
        if options:
            raise InputError("Beam options are for cluster runners. Add --runner, or remove them.")
        return
    for key in _REQUIRED[settings.name]:
        if key not in options:
            raise InputError(f"The {settings.name} runner needs --beam-option {key}=VALUE.")
    # With a malformed location Beam goes looking for credentials and a default bucket.
    for key in ("temp_location", "staging_location") if settings.name == "dataflow" else ():
        if not re.fullmatch(r"gs://[a-z0-9][\w.-]+/.+", options.get(key, options["temp_location"])):
            raise InputError(f"{key} is {options[key]}. Dataflow needs gs://BUCKET/FOLDER.")
    background = spec.data.dots.background if spec.data.source == "dots" else None
    used = (*paths, spec.data.images, None if background in ("stars", "black") else background)
    local = [path for path in used if path and not storage.is_remote(path)]
    if local and not _shares_this_disk(settings):
        raise InputError(
            f"{local[0]} is on this machine, where the {settings.name} workers cannot reach it. "
            "Put the source and the output at s3:// or gs://."
        )
    if settings.name in _EXTRAS:
        module, extra = _EXTRAS[settings.name]
        try:
            importlib.import_module(module)
        except ImportError:
            raise InputError(
                f"The {settings.name} runner needs Shardline's `{extra}` extra."
            ) from None


def _shares_this_disk(settings: Runner) -> bool:
    if settings.name == "portable":
        return settings.beam_options.get("environment_type", "").upper() == "LOOPBACK"
    address = settings.beam_options.get("dask_client_address", "")
    host = urlsplit(address if "://" in address else f"//{address}").hostname or ""
    try:
        return settings.name == "dask" and (
            host == "localhost" or ipaddress.ip_address(host).is_loopback
        )
    except ValueError:
        return False


@contextlib.contextmanager
def prepared(settings: Runner, units: int) -> Iterator[tuple[str, list[str]]]:
    """The Beam runner's name and its arguments, with our code made ready for the workers."""
    options = dict(settings.beam_options)
    with tempfile.TemporaryDirectory(prefix="shardline-") as folder:
        wheel = worker_wheel(folder)
        if settings.name == "dask":
            _send_to_dask(options["dask_client_address"], wheel)
            # Left alone, Dask gives up to 128 units to one worker.
            options.setdefault("dask_npartitions", str(units))
        elif "sdk_container_image" not in options and not _shares_this_disk(settings):
            options.setdefault("extra_package", wheel)
        arguments = [f"--{key}={value}" if value else f"--{key}" for key, value in options.items()]
        yield _RUNNERS[settings.name], arguments


def cancel(result: Any) -> None:
    """Stops a job that this process is no longer going to wait for."""
    # It may have ended already, and each runner objects to that in its own way.
    with contextlib.suppress(Exception):
        result.cancel()


def worker_wheel(folder: str) -> str:
    """Packs the installed modules that workers run into a wheel without TensorFlow or Prefect."""
    files = dict(_modules("shardline"))
    info = f"shardline_worker-{__version__}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in WORKER_REQUIREMENTS)
    about = f"Metadata-Version: 2.1\nName: shardline-worker\nVersion: {__version__}\n{needs}"
    files[f"{info}/METADATA"] = about.encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = "".join(f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    wheel = os.path.join(folder, f"shardline_worker-{__version__}-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return wheel


def _modules(package: str) -> Iterator[tuple[str, bytes]]:
    folder = importlib.import_module(package).__path__[0]
    for path in sorted(Path(folder).glob("*.py")):
        yield f"{package.replace('.', '/')}/{path.name}", path.read_bytes()
    for inner in pkgutil.iter_modules([folder], f"{package}."):
        if inner.ispkg and inner.name not in _NOT_FOR_WORKERS:
            yield from _modules(inner.name)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _send_to_dask(address: str, wheel: str) -> None:
    """Has every worker, and each that joins later, install our code unless it has this version."""
    import distributed

    name, content, version = os.path.basename(wheel), Path(wheel).read_bytes(), __version__

    # Defined here, so that it is pickled whole: the workers cannot import it from us yet.
    class Install(distributed.WorkerPlugin):
        def setup(self, worker: Any) -> None:
            import importlib
            import pathlib
            import subprocess
            import sys

            def installed() -> bool:
                asked = f"import shardline; assert shardline.__version__ == {version!r}"
                return not subprocess.run(
                    [sys.executable, "-Pc", asked], capture_output=True
                ).returncode

            if "shardline" not in sys.modules and not installed():
                path = pathlib.Path(worker.local_directory, name)
                path.write_bytes(content)
                subprocess.run([sys.executable, "-m", "pip", "install", "-q", path], check=True)
                importlib.invalidate_caches()

    try:
        with distributed.Client(address, timeout=10, set_as_default=False) as client:
            plugins = client.run_on_scheduler(
                lambda dask_scheduler: list(dask_scheduler.worker_plugins)
            )
            if name not in plugins:
                client.register_plugin(Install(), name=name)
    except OSError as error:
        raise ConnectionError(f"No Dask scheduler answers at {address}. Start one.") from error
