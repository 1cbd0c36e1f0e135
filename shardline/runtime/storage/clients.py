"""Arrow's clients for S3 and Google Cloud Storage, and the servers that they speak to."""

import datetime
import functools
import os
from typing import Any, NamedTuple

from shardline.errors import InputError

RETRY_SECONDS = 60
# With pauses that double from 25 ms, these take about as long as RETRY_SECONDS.
_S3_ATTEMPTS = 11


class Servers(NamedTuple):
    """Where buckets are, if not at Amazon or Google. It holds no secret, so jobs can carry it."""

    s3: str | None = None
    s3_region: str | None = None
    gcs: str | None = None


_drivers_servers = Servers()


def servers() -> Servers:
    """What the environment says. On a cluster's worker, the driver's settings fill the gaps."""
    variable = os.environ.get
    found = Servers(
        variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL") or _drivers_servers.s3,
        variable("AWS_DEFAULT_REGION") or variable("AWS_REGION") or _drivers_servers.s3_region,
        variable("STORAGE_EMULATOR_HOST") or _drivers_servers.gcs,
    )
    if "@" in f"{found.s3}{found.gcs}":
        raise InputError(
            "The storage server's address holds credentials. Give the address alone, and the keys "
            "in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return found


def inherit(drivers: Servers) -> None:
    global _drivers_servers
    _drivers_servers = drivers


def locate(path: str) -> tuple[Any, str]:
    """The client for a path's bucket, and the path as that client spells it."""
    scheme, key = path.split("://", 1)
    return _client(scheme, key.split("/")[0], servers()), key


@functools.cache
def _client(scheme: str, bucket: str, at: Servers) -> Any:
    import pyarrow.fs

    if scheme == "s3":
        return pyarrow.fs.S3FileSystem(
            endpoint_override=at.s3,
            region=at.s3_region if at.s3 else pyarrow.fs.resolve_s3_region(bucket),
            retry_strategy=pyarrow.fs.AwsDefaultS3RetryStrategy(_S3_ATTEMPTS),
            allow_delayed_open=True,  # A small file then takes one request instead of three.
        )
    patience = datetime.timedelta(seconds=RETRY_SECONDS)
    if not at.gcs:
        return pyarrow.fs.GcsFileSystem(retry_time_limit=patience)
    protocol, _, host = at.gcs.rstrip("/").rpartition("://")
    return pyarrow.fs.GcsFileSystem(
        anonymous=True, scheme=protocol or "http", endpoint_override=host, retry_time_limit=patience
    )
