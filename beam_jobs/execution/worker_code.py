"""Getting our code to a cluster's workers."""

import base64
import hashlib
import importlib
import os
import pkgutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shardline import __version__

# What workers need besides Beam.
WORKER_REQUIREMENTS = (
    "av>=18", "cloudpickle>=3", "google-crc32c>=1.7", "ijson>=3.3", "numpy>=2",
    "opencv-python-headless>=4.10", "pillow>=12", "protobuf>=6", "pyarrow>=21", "pydantic>=2.12",
    "pyyaml>=6", "simplejpeg>=1.8", "xxhash>=3.5",
)  # fmt: skip
_NOT_FOR_WORKERS = ("shardline.flows", "shardline.loader", "shardline.model")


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


def send_to_dask(client: Any, wheel: str) -> None:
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

    plugins = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    if name not in plugins:
        client.register_plugin(Install(), name=name)
