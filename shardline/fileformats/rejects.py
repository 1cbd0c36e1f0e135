"""What a build left out or repaired, and `rejects.csv`, which lists it."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from shardline.reports import pages

CLUTTER = "system file"
JOINS_SPLITS = "joins two splits"
CONVERTED = "image converted"
SCALED = "scaled to 8 bits"
CORRECTED, DROPPED = "corrected", "dropped"


class Finding(NamedTuple):
    file: str
    action: Literal["rejected", "repaired", "ignored"]
    """Only `rejected` counts against the limit. `ignored` is no example, or one without a place."""
    fault: str
    """The kind, in a few words."""
    reason: str


def rejected(file: str, fault: str, reason: str) -> Finding:
    return Finding(file, "rejected", fault, reason)


def repaired(file: str, fault: str, reason: str) -> Finding:
    return Finding(file, "repaired", fault, reason)


def ignored(file: str, fault: str, reason: str) -> Finding:
    return Finding(file, "ignored", fault, reason)


def unlabelled(file: str, reason: str) -> Finding:
    return ignored(file, "unlabelled", reason)


def count(findings: Iterable[Finding], action: str) -> int:
    return sum(finding.action == action for finding in findings)


def summary(findings: Iterable[Finding]) -> list[str]:
    """A line for each action, such as `Repaired: 2 × box without area, 1 × wrong size`."""
    tally = Counter((finding.action, finding.fault) for finding in findings)
    lines = []
    for action in ("rejected", "repaired", "ignored"):
        if faults := [f"{n:,} × {fault}" for (a, fault), n in tally.most_common() if a == action]:
            lines.append(f"{action.capitalize()}: {', '.join(faults)}.")
    return lines


def as_csv(findings: Iterable[Finding]) -> str:
    return pages.spreadsheet(Finding._fields, sorted(findings))


def from_csv(text: str) -> list[Finding]:
    _, *rows = csv.reader(io.StringIO(text, newline=""))
    return [Finding._make(map(pages.from_spreadsheet, row)) for row in rows]


def samples(found: Iterable[Finding]) -> str:
    """A rejected file and its reason for each of the first few faults; empty if there is none."""
    rejected = sorted((one for one in found if one.action == "rejected"), reverse=True)
    firsts = list({one.fault: one for one in rejected}.values())[:5]
    lines = "".join(f"\n  {one.file}: {one.reason}" for one in firsts)
    return lines and f"For example:{lines}"
