"""Writes settings.md from the spec."""

import itertools
from pathlib import Path
from typing import Literal, get_args, get_origin

from shardline.config import settings

_INTRODUCTION = """# Settings

A setting is a key of the TOML file, an option of the commands that it applies to, a keyword of the
Python functions and a field of the Prefect form. Options and keywords win over the file. Paths in a
file are relative to it. Exit status is 0 when done, 1 when a check failed, and 2 for bad input.
"""


def page() -> str:
    lines = [_INTRODUCTION]
    for section, members in itertools.groupby(settings.declared(), lambda one: one.place[:-1]):
        lines += [f"## [{'.'.join(section)}]\n", "| Key | Option | Meaning |", "|---|---|---|"]
        for setting in members:
            kind, meaning = setting.field.annotation, setting.field.description
            if get_origin(kind) is Literal:
                meaning = f"{meaning} One of {', '.join(f'`{word}`' for word in get_args(kind))}."
            has_option = section != ("gate",) and setting.keyword != "source"
            lines.append(
                f"| `{setting.place[-1]}` | {f'`--{setting.flag}`' * has_option} | {meaning} |"
            )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
