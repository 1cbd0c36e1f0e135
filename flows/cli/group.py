"""The commands under one name, and how a failure ends them."""

import errno
import sys

import click

from shardline import __version__
from shardline.errors import CheckError, InputError, ShardlineError
from shardline.flows.cli import datasets, models, runs, terminal
from shardline.flows.cli.terminal import say

_DECLARED = [value for module in (runs, datasets, models) for value in vars(module).values()]


@click.group(
    commands=[one for one in _DECLARED if isinstance(one, click.Command)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="shardline")
def cli() -> None:
    """Labelled images to leak-free sharded TFRecords and a trained, evaluated Keras model."""


def run() -> None:
    try:
        with terminal.showing_progress():
            cli.main(standalone_mode=False)
        return
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        raise KeyboardInterrupt from None
    except ShardlineError as error:
        failure = error
    except OSError as error:
        failure = _explained(error)
    say(f"Error: {failure}", error=True)
    sys.exit(failure.exit_status)


def _explained(error: OSError) -> ShardlineError:
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return CheckError(f"{where}{error.strerror}. Free some space; the same command resumes.")
    if error.errno and not isinstance(error, ConnectionError):
        return InputError(f"{where}{error.strerror}. Check the path and its permissions.")
    return CheckError(str(error))
