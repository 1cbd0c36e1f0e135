"""Running TensorFlow in a child process.

That frees the GPU afterwards, lets each call set up its own devices, keeps TensorFlow's noise out
of the terminal, and makes the work something that can be killed.
"""

import contextlib
import gc
import logging
import os
import platform
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from types import SimpleNamespace
from typing import IO, NamedTuple, TypeVar

import cloudpickle

from shardline.errors import ShardlineError
from shardline.progress import log
from shardline.runtime import workers

T = TypeVar("T")
ENVIRONMENT = workers.KEEP_MEMORY | {
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
if platform.machine() == "x86_64":
    # TensorFlow leaves oneDNN off on many AMD processors, where it trains 2.5 times as fast.
    ENVIRONMENT["TF_ENABLE_ONEDNN_OPTS"] = "1"


class _Child(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection
    printed: IO[bytes]


_SPARES: ContextVar[list[_Child]] = ContextVar("spares")


@contextlib.contextmanager
def started_early(count: int) -> Iterator[None]:
    """Starts the children of the next few calls now, as each takes seconds to import TensorFlow."""
    with contextlib.ExitStack() as stack:
        spares = [stack.enter_context(_started()) for _ in range(count)]
        stack.callback(_SPARES.reset, _SPARES.set(spares))
        yield


def call(work: Callable[[], T], *, one_at_a_time: bool = False) -> T:
    """The result of `work` in a child process, whose log records arrive here.

    `one_at_a_time` is for batches of one image, which oneDNN can make a hundred times slower.
    """
    if one_at_a_time:
        running = _started(TF_ENABLE_ONEDNN_OPTS="0")
    elif spares := _SPARES.get(None):
        running = _until_killed(spares.pop())
    else:
        running = _started()
    with running as (process, connection, printed):
        try:
            connection.send_bytes(cloudpickle.dumps(work))
            while isinstance(message := connection.recv(), logging.LogRecord):
                if log.isEnabledFor(message.levelno):
                    log.handle(message)
        except (EOFError, ConnectionError):
            status = process.wait()
            printed.seek(0)
            last = printed.read().decode(errors="replace").strip().splitlines()[-1:]
            cause = f"ended with status {status}: {''.join(last)}"
            if status == -signal.SIGKILL:
                cause = "was killed, perhaps for lack of memory"
            raise ChildProcessError(
                f"The TensorFlow process {cause}. Run the same command again to resume."
            ) from None
    result, error = message
    if error:
        raise error
    return result


@contextlib.contextmanager
def _started(**variables: str) -> Iterator[_Child]:
    ours, theirs = Pipe()
    command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(os.getpid())]
    with tempfile.TemporaryFile() as printed, ours:
        output = 2 if os.environ.get("SHARDLINE_VERBOSE") else printed
        with theirs:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=ENVIRONMENT | os.environ | {"KERAS_BACKEND": "tensorflow"} | variables,
                pass_fds=[theirs.fileno()],
            )
        with _until_killed(_Child(process, ours, printed)) as child:
            yield child


@contextlib.contextmanager
def _until_killed(child: _Child) -> Iterator[_Child]:
    try:
        yield child
    finally:
        child.process.kill()
        child.process.wait()


def _serve(parent: Connection) -> None:
    log.addHandler(QueueHandler(SimpleNamespace(put_nowait=parent.send)))
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with workers.no_collection():
            import keras  # noqa: F401

            gc.freeze()  # TensorFlow's modules are a million objects that will never be garbage.
        parent.send((cloudpickle.loads(parent.recv_bytes())(), None))
    except (ShardlineError, OSError) as error:
        parent.send((None, error))
    except Exception:
        parent.send((None, RuntimeError(f"TensorFlow failed:\n{traceback.format_exc()}")))


if __name__ == "__main__":
    workers.follow_parent(int(sys.argv[2]))
    os.set_inheritable(int(sys.argv[1]), False)
    _serve(Connection(int(sys.argv[1])))
