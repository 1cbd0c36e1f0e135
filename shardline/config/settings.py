"""Making a spec from a TOML file, options and keywords, with errors that name the setting."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from shardline.config.spec import Section, Spec
from shardline.errors import InputError, suggest

# Settings that hold a path, each with the words that it takes in place of one.
_PATHS = {
    ("data", "source"): ("dots",),
    ("data", "images"): (),
    ("data", "corrections"): (),
    ("data", "dots", "background"): ("stars", "black"),
    ("data", "table", "labels_file"): (),
    ("train", "from_model"): (),
    ("train", "network"): (),
    ("train", "transform"): (),
}


class Setting(NamedTuple):
    place: tuple[str, ...]
    field: FieldInfo

    @property
    def flag(self) -> str:
        extra = self.field.json_schema_extra
        return str(extra["flag"]) if isinstance(extra, dict) else self.place[-1].replace("_", "-")

    @property
    def keyword(self) -> str:
        """The setting's name in Python calls."""
        return self.flag if self.flag in ("split", "runner") else self.place[-1]

    @property
    def name(self) -> str:
        return ".".join(self.place)

    @property
    def title(self) -> str:
        """Its label in the Prefect form."""
        return self.field.title or self.place[-1].replace("_", " ").capitalize()

    @property
    def kind(self) -> Any:
        """The type of its value, when it has one."""
        kinds = [kind for kind in get_args(self.field.annotation) if kind is not type(None)]
        is_optional = type(None) in get_args(self.field.annotation) and len(kinds) == 1
        return kinds[0] if is_optional else self.field.annotation

    def from_texts(self, texts: Sequence[str]) -> Any:
        """The value that was typed, as `a,b` for a list or `a=b,c=d` for a mapping.

        Other values stay text and the spec checks them, so errors read as for a TOML file.
        """
        if get_origin(self.kind) is list:
            return [item.strip() for text in texts for item in text.split(",")]
        if get_origin(self.kind) is not dict:
            return texts[-1]
        texts = [line for text in texts for line in text.splitlines()]
        if self.flag != "beam-option":  # Beam's values can hold commas and equals signs.
            cut = (re.sub(r"(=[^=]*),(?=[^,=]+=)", "\\1\0", text) for text in texts)
            texts = [pair for text in cut for pair in text.split("\0")]
        return pairs(texts, self.flag)


def pairs(texts: Sequence[str], flag: str) -> dict[str, str]:
    """KEY=VALUE texts as a dict."""
    for text in texts:
        if "=" not in text:
            raise InputError(f'--{flag} is "{text}". Write it as KEY=VALUE.')
    return {key.strip(): value.strip() for key, _, value in (t.partition("=") for t in texts)}


def declared(model: type[Section] = Spec, above: tuple[str, ...] = ()) -> Iterator[Setting]:
    """Every setting, in the order of the spec."""
    for name, field in model.model_fields.items():
        kind = next(iter(get_args(field.annotation)), field.annotation)
        if isinstance(kind, type) and issubclass(kind, Section):
            yield from declared(kind, (*above, name))
        else:
            yield Setting((*above, name), field)


def within(scopes: Sequence[str]) -> list[Setting]:
    """The settings that have, or lie in a section that has, one of these dotted names."""
    prefixes = tuple(f"{scope}." for scope in scopes)
    return [one for one in declared() if f"{one.name}.".startswith(prefixes)]


def by_keyword(scopes: Sequence[str]) -> dict[str, Setting]:
    """The first setting of each name in `scopes`, except the source, which is an argument."""
    found: dict[str, Setting] = {}
    for setting in within(scopes):
        if setting.keyword != "source":
            found.setdefault(setting.keyword, setting)
    return found


def is_spec_file(argument: object) -> bool:
    return str(argument).lower().endswith(".toml")


def make_spec(
    base: Spec | str | os.PathLike[str] | None, scopes: Sequence[str], keywords: Mapping[str, Any]
) -> Spec:
    """A spec from a spec, a TOML file or a source, with keywords on top and every path absolute.

    A keyword sets each setting of its name within `scopes`, so that `seed` can seed a whole run.
    """
    if isinstance(base, Spec):
        values = base.model_dump()
    elif is_spec_file(base):
        values = _read_toml(os.fspath(base or ""))
    else:
        values = {"data": {"source": os.fspath(base)}} if base is not None else {}
    settings = within(scopes)
    for keyword, value in keywords.items():
        places = [setting.place for setting in settings if setting.keyword == keyword]
        if not places:
            choices = sorted({setting.keyword for setting in settings})
            raise InputError(f'"{keyword}" is not a setting here. {suggest(keyword, choices)}')
        for *sections, name in places:
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            section_of(values, sections)[name] = value
    return from_values(values)


def from_values(values: dict[str, Any]) -> Spec:
    """A spec from the values of its sections, with every path absolute."""
    return _validate(_anchored(values, os.getcwd()), "")


def _read_toml(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as stream:
            values = tomllib.loads(stream.read())
    except FileNotFoundError:
        raise InputError(f"{path}: no such spec file. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path}: not valid TOML: {error}. Put text in quotes, and text with backslashes in "
            "'single quotes'."
        ) from None
    values = _validate(values, f"{path}: ").model_dump()
    return _anchored(values, os.path.dirname(os.path.abspath(path)))


def section_of(values: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    for name in names:
        values[name] = values.get(name) or {}
        values = values[name]
    return values


def _anchored(values: dict[str, Any], folder: str) -> dict[str, Any]:
    for (*sections, name), words in _PATHS.items():
        section = section_of(values, sections)
        path = section.get(name)
        if not path or not isinstance(path, str) or path in words or "://" in path:
            continue
        if name != "network" or ".py" in path:
            path = os.path.expanduser(path.replace("\\", "/"))
            section[name] = os.path.normpath(os.path.join(folder, path))
    return values


def _validate(values: dict[str, Any], origin: str) -> Spec:
    try:
        return Spec.model_validate(values)
    except ValidationError as error:
        raise InputError(origin + _explain(error.errors()[0])) from None


def _explain(fault: Any) -> str:
    place = tuple(str(part) for part in fault["loc"] if part != "[key]")
    name = ".".join(place)
    if fault["type"] == "extra_forbidden":
        places = [setting.place for setting in declared()]
        if homes := [f"[{'.'.join(p[:-1])}]" for p in places if p[-1] == place[-1]]:
            return f"{name} is not a setting. Put {place[-1]} under {' or '.join(homes)}."
        depth = len(place) - 1
        siblings = dict.fromkeys(p[depth] for p in places if p[:depth] == place[:-1])
        return f"{name} is not a setting. {suggest(place[-1], siblings)}"
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if isinstance(fault["input"], dict):
        return f"{name or 'The spec'}: {reason}{'' if reason.endswith('?') else '.'}"
    return f"{name} is {fault['input']!r}: {reason}."
