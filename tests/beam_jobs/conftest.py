import contextlib

import pytest
import servers


@contextlib.contextmanager
def exported(variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def s3(program, tmp_path_factory):
    """Restarts the server when called."""
    with (
        servers.seaweedfs(program("weed"), tmp_path_factory.mktemp("s3")) as (variables, restart),
        exported(variables),
    ):
        yield restart


@pytest.fixture(scope="module")
def gcs(program):
    with (
        servers.fake_gcs(program("fake-gcs-server")) as variables,
        exported(variables),
    ):
        yield


@pytest.fixture(params=["disk", "s3", "gs"])
def place(request, tmp_path):
    """An empty folder on each kind of storage."""
    if request.param == "disk":
        return str(tmp_path / "place")
    request.getfixturevalue({"s3": "s3", "gs": "gcs"}[request.param])
    return f"{request.param}://bucket/{tmp_path.name}"
