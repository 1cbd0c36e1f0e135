"""The `shardline` command. It imports next to nothing until it is ready for Ctrl-C."""

import atexit
import gc
import signal
import sys


def main() -> None:
    # Searching the imported modules for garbage, at the start and on exit, takes a fifth of a
    # small build.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    interrupted = False

    def interrupt(*_: object) -> None:
        # Raising runs every `finally`, and those end the child processes and cancel the jobs.
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def unraisable(report: "sys.UnraisableHookArgs") -> None:
        # Python ignores an exception raised inside `__del__`, so interrupt again in a moment.
        if isinstance(report.exc_value, KeyboardInterrupt):
            signal.signal(signal.SIGALRM, interrupt)
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        elif not interrupted:
            sys.__unraisablehook__(report)

    stops = [s for s in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(s) != signal.SIG_IGN]
    try:
        try:
            sys.unraisablehook = unraisable
            for stop in stops:
                signal.signal(stop, interrupt)
            from shardline.flows.cli.group import run

            run()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            for stop in stops:
                signal.signal(stop, signal.SIG_DFL)
    except BaseException as error:
        # A library that is interrupted while it loads may raise an error of its own instead.
        if not interrupted and not isinstance(error, KeyboardInterrupt):
            raise
        print("Interrupted. The same command resumes.", file=sys.stderr)
        sys.exit(130)
