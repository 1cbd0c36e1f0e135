"""The form that starts a run in the Prefect UI, and what it sends back.

A deployment holds its whole spec as a parameter that the form does not show. The form's fields are
changes to that spec, by dotted name, and are written as the command's options are.
"""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from shardline.config import settings
from shardline.config.settings import Setting
from shardline.config.spec import Spec
from shardline.errors import InputError, suggest

Schema = dict[str, Any]

_RESET = "reset"
_SECTIONS = {
    "train": "More on training",
    "train.augmentation": "Augmentation",
    "data": "More on the data",
    "split": "More on the split",
    "evaluate": "Scoring",
    "gate": "Gate: whether the new model replaces the current one",
    "data.table": "Tables",
    "data.records": "Binary records",
    "data.dots": "Generated dots",
    "runner": "Where Beam runs",
    "flow": "Retries and timeout",
}
# A whole command, which stays as it is, or one option.
_OPTION = re.compile(r"`shardline [^`]*`|(?<![^\s(])--(no-)?([a-z]+(?:-[a-z]+)*)")


def schema(spec: Spec, scopes: Sequence[str], first: Sequence[str]) -> Schema:
    """Fields for the settings in `scopes`: those named `first`, then each section folded away."""
    named = {setting.name: setting for setting in settings.within(scopes)}
    fields = {name: _field(named.pop(name), spec) for name in first}
    sections: dict[str, Schema] = {name: {} for name in _SECTIONS}
    for name, setting in named.items():
        sections.setdefault(name.rpartition(".")[0], {})[name] = _field(setting, spec)
    for name, own in sections.items():
        if own:
            # Tabs are the one way that Prefect's form has to hide fields.
            closed = {"type": "object", "title": "As deployed", "maxProperties": 0}
            tabs = [closed | {"properties": {}}, _group(own) | {"title": "Change"}]
            fields[name] = {"title": _SECTIONS.get(name, name.capitalize()), "anyOf": tabs}
    if first:
        meaning = "Settings or sections to put back to their defaults, such as epochs,augmentation."
        fields[_RESET] = {"type": "string", "title": "Reset", "description": meaning}
    description = "For this run only. An empty field keeps the deployed value."
    return _group(fields) | {"title": "Settings", "description": description}


def changed(spec: Spec, form: Mapping[str, Any]) -> Spec:
    """The spec with what was entered in the form."""
    values, entered = spec.model_dump(), dict(_entries(form))
    for word in filter(None, re.split(r"[,\s]+", entered.pop(_RESET, ""))):
        _reset(values, word)
    named = {setting.name: setting for setting in settings.declared()}
    for name, value in entered.items():
        if not (setting := named.get(name)):
            raise InputError(f'"{name}" is not a setting. {suggest(name, named)}')
        value = setting.from_texts([value.strip()]) if isinstance(value, str) else value
        settings.section_of(values, setting.place[:-1])[setting.place[-1]] = value
    return settings.from_values(values)


def in_its_words(message: str) -> str:
    """A message that names the form's fields where it named the command's options."""
    titles = {setting.flag: setting.title for setting in reversed([*settings.declared()])}

    def field(option: re.Match[str]) -> str:
        if option[2] not in titles:
            return option[0]
        return f"“{titles[option[2]]}”{' set to no' if option[1] else ''}"

    return _OPTION.sub(field, message)


def in_order(fields: Schema) -> Schema:
    """The server does not keep the order of a mapping, so each field gets its position."""
    return {name: field | {"position": i} for i, (name, field) in enumerate(fields.items())}


def _group(fields: Schema) -> Schema:
    return {"type": "object", "properties": in_order(fields)}


def _field(setting: Setting, spec: Spec) -> Schema:
    kind, default = setting.kind, setting.field.get_default(call_default_factory=True)
    deployed = functools.reduce(
        lambda part, name: getattr(part, name, default), setting.place, spec
    )
    description = re.sub("`([^`]*)`", r"“\1”", setting.field.description or "")
    if deployed != default:
        description += f" Deployed: {_as_text(deployed)}"
    field = {"type": "string", "title": setting.title, "description": description}
    if kind is bool or get_origin(kind) is Literal:
        return field | {"enum": ["yes", "no"] if kind is bool else list(get_args(kind))}
    return field | {"type": {int: "integer", float: "number"}.get(kind, "string")}


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        value = [f"{key}={one}" for key, one in value.items()]
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _entries(form: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The fields that are filled in, taken out of their sections."""
    sections = {setting.name.rpartition(".")[0] for setting in settings.declared()}
    for name, value in form.items():
        if name in sections and isinstance(value, Mapping):
            yield from _entries(value)
        elif value is not None and str(value).strip():
            yield name, value


def _reset(values: dict[str, Any], word: str) -> None:
    places = {s.place[: i + 1] for s in settings.declared() for i in range(len(s.place))}
    if not (found := [place for place in places if word in (place[-1], ".".join(place))]):
        raise InputError(f'"{word}" is not a setting. {suggest(word, {p[-1] for p in places})}')
    for *sections, name in found:
        part = values
        for section in sections:
            part = part.get(section) or {}
        part.pop(name, None)
