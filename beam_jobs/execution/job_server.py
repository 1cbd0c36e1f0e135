"""A Flink or Spark job server for the length of one build.

Beam's own runners would start one for each job, leave it running if the driver is killed, and let
it take jobs from the whole network.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from shardline.beam_jobs.execution import clusters
from shardline.config.spec import Runner
from shardline.errors import InputError
from shardline.progress import log
from shardline.runtime import workers

_START_SECONDS = 180
_FLINK_ADDRESSES = (
    "jobmanager.bind-host", "jobmanager.rpc.address", "rest.address", "rest.bind-address",
    "taskmanager.bind-host", "taskmanager.host",
)  # fmt: skip
# The launcher needs the first. Without the second, Spark cannot report a task that failed, and its
# job never ends.
_OPENED = ("java.net", "sun.security.action")
# Beam's Java servers listen on every interface, whatever --job-host says, and run any command that
# they are sent. This starts one in a JVM whose address for "every interface" is the loopback's.
_LAUNCHER = """
import java.net.InetAddress;
import java.util.jar.JarFile;

class OnLoopback {
    public static void main(String[] arguments) throws Exception {
        var resolver = InetAddress.class.getDeclaredField("impl");
        resolver.setAccessible(true);
        var wildcard = resolver.get(null).getClass().getDeclaredField("anyLocalAddress");
        wildcard.setAccessible(true);
        wildcard.set(resolver.get(null), InetAddress.getLoopbackAddress());

        var manifest = new JarFile(System.getProperty("java.class.path")).getManifest();
        var server = Class.forName(manifest.getMainAttributes().getValue("Main-Class"));
        server.getMethod("main", String[].class).invoke(null, (Object) arguments);
    }
}
"""


@contextlib.contextmanager
def started(settings: Runner, folder: str) -> Iterator[str]:
    """Gives the server's address. `folder` is for its files."""
    command, address = _command(settings, folder)
    if not shutil.which(command[0]):
        raise InputError(f"The {settings.name} job server needs a JDK. Put its `java` on PATH.")
    log.info("Starting the %s job server.", settings.name)
    printed = Path(folder, "job-server.log")
    on_loopback = {"SPARK_LOCAL_IP": "127.0.0.1"} if clusters.is_embedded(settings) else {}
    with open(printed, "wb") as stream:
        output = 2 if os.environ.get("SHARDLINE_VERBOSE") else stream
        server = subprocess.Popen(
            command,
            env=os.environ | on_loopback,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            # Out of the reach of Ctrl-C, because the job is cancelled through it.
            start_new_session=True,
        )
    with server, workers.tied(server), contextlib.ExitStack() as on_leaving:
        on_leaving.callback(server.terminate)
        deadline = time.monotonic() + _START_SECONDS
        while not answers(address):
            if server.poll() is not None or time.monotonic() > deadline:
                lines = printed.read_text(errors="replace").splitlines()
                # The indented lines are those of a stack trace.
                said = next((line for line in reversed(lines) if line[:1].strip()), "")
                raise InputError(f"The {settings.name} job server did not start. {said}")
            time.sleep(0.1)
        yield address


def answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError):
        return False
    return True


def _command(settings: Runner, folder: str) -> tuple[list[str], str]:
    from apache_beam.runners.portability.flink_runner import FlinkJarJobServer
    from apache_beam.runners.portability.spark_runner import SparkJarJobServer

    from shardline.beam_jobs.execution import transforms

    options = {"artifacts_dir": f"{folder}/artifacts"} | clusters.beam_options(settings)
    options["expansion_port"] = "-1"  # That service is for Java transforms, and we have none.
    more = []
    if settings.name == "flink" and clusters.is_embedded(settings):
        options["flink_master"] = "[local]"  # "[auto]" would ignore the configuration.
        addresses = "".join(f"{key}: 127.0.0.1\n" for key in _FLINK_ADDRESSES)
        Path(folder, "config.yaml").write_text(addresses)
        more = ["--flink-conf-dir", folder]
    server = FlinkJarJobServer if settings.name == "flink" else SparkJarJobServer
    command, address = server(transforms.pipeline_options(options)).subprocess_cmd_and_endpoint()
    jar = command.index("-jar")
    (launcher := Path(folder, "OnLoopback.java")).write_text(_LAUNCHER)
    opened = (f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED)
    command[jar : jar + 2] = [*opened, "-cp", command[jar + 1], launcher]
    return [*map(str, command), *more], address
