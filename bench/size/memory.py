"""The peak memory and the CPU time of each process of one `shardline` command, on Linux.

`python -m bench.size.memory build SOURCE OUT` passes its arguments on. Each line that the command
prints gets the driver's figures until then, which shows the stage that needs the most.
"""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.measure import ours

_PAUSE_SECONDS = 0.5


class Usage(NamedTuple):
    megabytes: float = 0
    """The most that was ever resident, as the kernel counts it: with mapped files."""
    seconds: float = 0


def _usage(process: psutil.Process) -> Usage:
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    if not peak:
        raise psutil.ZombieProcess(process.pid)
    return Usage(int(peak[1]) * 1024 / 1e6, sum(process.cpu_times()[:2]))


def measure(*arguments: object) -> None:
    command, start = list(map(str, ours(*arguments))), time.monotonic()
    running = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    driver, seen = psutil.Process(running.pid), {running.pid: Usage()}

    def echo() -> None:
        for line in running.stdout or ():
            own, others = seen[driver.pid], sum(one.seconds for one in list(seen.values()))
            print(
                f"{own.megabytes:5.0f} MB {own.seconds:5.0f} s | workers "
                f"{others - own.seconds:5.0f} s | {line.rstrip()}",
                flush=True,
            )

    (echoing := threading.Thread(target=echo)).start()
    while not (ended := os.wait4(running.pid, os.WNOHANG))[0]:
        with contextlib.suppress(psutil.Error, OSError):
            for process in (driver, *driver.children(recursive=True)):
                seen[process.pid] = _usage(process)
        time.sleep(_PAUSE_SECONDS)
    echoing.join()
    _, running.returncode, whole = ended
    if running.returncode:
        sys.exit("The command failed.")
    own, workers = seen.pop(driver.pid), [*seen.values(), Usage()]
    print("| Process | Peak MB | CPU seconds |\n|---|--:|--:|")
    for name, (megabytes, seconds) in {
        "The driver": own,
        "The largest worker": max(workers),
        # The two above are looked at twice a second. This is the kernel's own account at the end.
        "The largest of all, and their sum": (whole.ru_maxrss * 1024 / 1e6, sum(whole[:2])),
    }.items():
        print(f"| {name} | {megabytes:,.0f} | {seconds:,.0f} |")
    print(f"It took {time.monotonic() - start:,.0f} s.")


if __name__ == "__main__":
    measure(*sys.argv[1:])
