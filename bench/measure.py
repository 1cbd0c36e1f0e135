"""Timing contenders in turn, each in a process of its own."""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Results = dict[str, list[dict[str, Any]]]
ROOT = Path(__file__).parent.parent
RUNS, PATIENCE_SECONDS = 3, 30
_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "PYTHONPATH": str(ROOT),
}
# A process's peak memory starts at that of its parent, so the parent must be small.
_TIMER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - start, usage.ru_maxrss, sep="\\0")
sys.exit(bool(status))
"""


@dataclass
class Contender:
    name: str
    command: Sequence[object]
    role: str = "peer"
    """`ours`, `peer`, `limit`, or `other` for one that does different work."""
    check: Callable[[], None] = lambda: None


def ours(*arguments: object) -> list[object]:
    return [Path(sys.executable).with_name("shardline"), *arguments]


def script(module: str, *arguments: object) -> list[object]:
    return [sys.executable, "-m", f"bench.{module}", *arguments]


def with_torch(module: str, *arguments: object) -> list[object]:
    """A script in the peers' own environment."""
    return [ROOT / ".venv-peers/bin/python", "-m", f"bench.{module}", *arguments]


def run(command: Sequence[object]) -> tuple[float, int, str]:
    """Wall seconds, the peak megabytes of its largest process, and its output."""
    done = subprocess.run(
        [sys.executable, "-Sc", _TIMER, *map(str, command)],
        capture_output=True,
        text=True,
        env=os.environ | _ENVIRONMENT,
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-2000:]}")
    output, seconds, kilobytes = done.stdout.rsplit("\0", 2)
    return float(seconds), int(kilobytes) // 1024, output


def race(
    contenders: Sequence[Contender],
    out: Path | None = None,
    read: Callable[[str], dict[str, float]] | None = None,
) -> list[dict[str, Any]]:
    """Medians of up to three rounds. One that has had its 30 seconds sits out the later rounds.

    `out` is emptied before each run. With `read`, times are those that the process itself prints.
    """
    samples: dict[str, list[dict[str, float]]] = {one.name: [] for one in contenders}
    for _ in range(RUNS):
        for one in contenders:
            if sum(sample["wall"] for sample in samples[one.name]) > PATIENCE_SECONDS:
                continue
            if out:
                shutil.rmtree(out, ignore_errors=True)
                out.mkdir(parents=True)
            os.sync()
            wall, megabytes, output = run(one.command)
            if not samples[one.name]:
                one.check()
            samples[one.name].append(
                {"wall": wall, "seconds": wall, "megabytes": megabytes}
                | (read(output) if read else {})
            )
            print(
                f"  {one.name}: {samples[one.name][-1]['seconds']:.2f} s",
                file=sys.stderr,
                flush=True,
            )
    if out:
        shutil.rmtree(out)
    return [
        {"name": one.name, "role": one.role, "runs": len(own)}
        | {key: statistics.median(s[key] for s in own) for key in own[0]}
        for one in contenders
        for own in [samples[one.name]]
    ]
