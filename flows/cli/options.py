"""Command-line options, made from the spec's settings."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args, get_origin

import click

from shardline.config import settings
from shardline.config.settings import Setting

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Command(click.Command):
    """Lists options under the spec's sections."""

    def __init__(self, *args: Any, named: dict[str, Setting], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.named = named
        self.params += map(_option, named.values())

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                setting = self.named.get(parameter.name or "")
                title = f"[{'.'.join(setting.place[:-1])}]" if setting else "Options"
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def command(scopes: Sequence[str] = ()) -> Callable[[Callable[..., None]], click.Command]:
    """A command with an option for each setting in `scopes`. It gets only those that are given."""
    named = settings.by_keyword(scopes)

    def declare(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def call(**values: Any) -> None:
            function(**{n: v for n, v in values.items() if v is not None or n not in named})

        return click.command(cls=Command, named=named)(call)

    return declare


def _option(setting: Setting) -> click.Option:
    def typed(context: click.Context, option: click.Option, texts: Sequence[str]) -> Any:
        return setting.from_texts(texts) or None

    field, flag, kind = setting.field, setting.flag, setting.kind
    names = [f"--{flag}", setting.keyword]
    options: dict[str, Any] = {"default": None, "help": field.description}
    if kind is bool:
        names[0] += f"/--no-{flag}"
    elif get_origin(kind) is list:
        options |= {"multiple": True, "callback": typed, "metavar": "A,B"}
    elif get_origin(kind) is dict:
        options |= {"multiple": True, "callback": typed, "metavar": "KEY=VALUE"}
    elif get_origin(kind) is Literal:
        options["metavar"] = "|".join(get_args(kind))
    else:
        options["metavar"] = {int: "N", float: "X"}.get(kind, "TEXT")
    return click.Option(names, **options)
