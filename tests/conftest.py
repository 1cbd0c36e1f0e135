import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

_HOME = tempfile.TemporaryDirectory(prefix="shardline-tests-")
os.environ.update(
    PREFECT_HOME=f"{_HOME.name}/prefect",
    SHARDLINE_CACHE=f"{_HOME.name}/cache",
    DO_NOT_TRACK="1",
    ORT_DISABLE_TELEMETRY="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    TF_CPP_MIN_LOG_LEVEL="2",
    TF_ENABLE_ONEDNN_OPTS="1",
)
for _name in ("PREFECT_API_URL", "TF_CONFIG"):
    os.environ.pop(_name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real():
    """The folder of public datasets."""
    if not (folder := os.environ.get("SHARDLINE_TEST_DATA")):
        pytest.skip("SHARDLINE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def program():
    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("SHARDLINE_TEST_EVERYTHING") else pytest.skip)(
                f"needs {name}"
            )
        return path

    return find


@pytest.fixture(scope="session")
def dots(tmp_path_factory):
    """400 small dots in 40 scenes."""
    from support import build

    return build("dots", tmp_path_factory.mktemp("dots") / "out", examples=400, image_size=32)
