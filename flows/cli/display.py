"""Each command's result as text."""

import math
import shutil
from collections.abc import Callable
from typing import Any

from shardline import tasks
from shardline.dataset import Dataset
from shardline.errors import plural
from shardline.flows.cli.terminal import say, say_json, table
from shardline.model.api import Result
from shardline.model.evaluation.reporting import scorecard
from shardline.model.registry.runs import decision
from shardline.reports.pages import figure

_MOST_SAMPLES, _MOST_NAMES, _MOST_ROWS = 6, 20, 100
_WIDE = 140  # A terminal of this many columns has room for what each figure means beside it.


def show(result: Any, as_text: Callable[[Any], None], as_json: bool) -> None:
    if as_json:
        say_json(result)
    else:
        as_text(result)


def dataset(version: Dataset) -> None:
    manifest = version.manifest
    classes = _some(manifest.present_classes, manifest.asked.class_noun)
    say(f"{version.path}\n{manifest.task}, read as {manifest.source_format}; {classes}")
    if manifest.columns:
        say(_some(list(manifest.columns), "feature"))
    header, rows = scorecard.splits(manifest)
    for row, info in zip(rows, manifest.splits.values(), strict=True):
        row += [len(info.shards), math.ceil(sum(shard.bytes for shard in info.shards) / 10**6)]
    table([*header, "shards", "MB"], rows)
    for note in manifest.notes:
        say(note)
    if manifest.rejected or manifest.repaired:
        say(f"Details: {version.path}/rejects.csv")


def _some(names: list[str], noun: str) -> str:
    shown = names if len(names) <= _MOST_NAMES else [*names[:_MOST_NAMES], "..."]
    return f"{plural(len(names), noun)}: {', '.join(shown)}"


def _by_split(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} in {split}" for split, count in counts.items())


def inspection(version: Dataset, described: Result) -> None:
    dataset(version)
    say()
    splits, classes = described["splits"], version.manifest.present_classes[:_MOST_ROWS]
    table(
        [version.manifest.asked.class_noun, *splits],
        ([n, *(s["classes"][n] for s in splits.values())] for n in classes),
    )
    say()
    rows = [[n, *(f"{v:g}" for v in own.values())] for n, own in described["statistics"].items()]
    table(["", "min", "median", "max"], rows[:_MOST_ROWS])
    if described["sheet"]:
        say(f"\nPictures: {described['sheet']}")


def audit(result: Result) -> None:
    say(result["verdict"])
    if result["remedy"]:
        say(f"To mend it: {result['remedy']}")
    if splits := result["splits"].items():
        say()
        rows = ([n, s["examples"], s["leaked"], ", ".join(s["missing_classes"])] for n, s in splits)
        table(["split", "examples", "leaked", "missing classes"], rows)
    if pairs := [[n, *c.values()] for n, c in result["pairs"].items() if any(c.values())]:
        say()
        table(["pairs", "across splits", "within a split"], pairs)
    shared, conflicts = result["shared_identities"], result["conflicting_labels"]
    lists = {
        "Leaks": [f"{k['name']}: {k['kind']}, tied to {k['tied_to']}" for k in result["leaks"]],
        "Shared identities": [f"{one['identity']}: {_by_split(one['examples'])}" for one in shared],
        "Conflicting labels": [f"{a['name']} and {b['name']}" for a, b in conflicts],
    }
    for title, lines in lists.items():
        if lines:
            more = ["..."] if len(lines) > _MOST_SAMPLES else []
            say("\n  ".join([f"\n{title}: {len(lines):,}", *lines[:_MOST_SAMPLES], *more]))
    say()
    for note in result["notes"]:
        say(note)
    say(f"Pictures:   {result['page']}\nAs a table: {result['csv']}")


def label_audit(result: Result) -> None:
    audit(result | {"page": result["leaks_page"]})
    doubted = [one for one in result["suspect_labels"] if one["problem"]]
    say(f"\nLabels in doubt: {len(doubted):,} of {len(result['suspect_labels']):,}.")
    columns = ["name", "problem", "label", "suggested", "score"]
    if doubted:
        table(columns, ([one[column] for column in columns] for one in doubted[:10]))
    for note in result["label_notes"]:
        say(note)
    say(f"Suspects: {result['page']}\nCorrections to edit: {result['corrections']}")


def metrics(result: Result) -> None:
    first, *rest = result.get("verdict", [""])  # A run of 0.2.0 has none.
    say(f"{first}\n")
    header, rows = scorecard.table(result)
    if shutil.get_terminal_size((_WIDE, 0)).columns >= _WIDE:
        table(header, rows)
    else:
        table(header[:-1], (row[:-1] for row in rows))
        say("".join(f"\n{name}: {meaning}" for name, *_, meaning in rows))
    for line in ("", *filter(None, [result.get("split_check")]), *scorecard.notes(result), *rest):
        say(line)


def run(result: Result) -> None:
    say()
    metrics(result["metrics"])
    say(f"\n{_verdict(result)}")
    if result["is_current"] != (result["outcome"] == "promoted"):
        say(f"After a rollback it is {'' if result['is_current'] else 'not '}the current model.")
    folder = result["out"] if result["is_current"] else result["folder"]
    say(f"\nModel:  {folder}/model\nReport: {folder}/report.html")


def _verdict(run: Result) -> str:
    return decision(run["name"], run["outcome"], run["reason"])


def difference(result: Result) -> None:
    say("{old} to {new}: {shards_reused} of {shards} shards reused".format_map(result))
    for kind, change in result["changes"].items():
        line = f"{kind}: {change['examples']:,}"
        if change["splits"]:
            line += f" ({_by_split(change['splits'])}), such as {', '.join(change['some'][:3])}"
        say(line)
    for former, name in result["renamed_classes"].items():
        say(f"The class {former} is now called {name}.")
    say()
    shares = ([name, *map(float, both)] for name, both in result["classes"].items())
    table(["share of class", "before", "after"], shares)
    say()
    drift = result["drift"]
    shifts = [[name, *map(float, both), drift[name]] for name, both in result["medians"].items()]
    shifts.append(["classes", None, None, drift["classes"]])
    table(["median", "before", "after", "drift"], shifts)


def _main_metrics(results: list[Result]) -> list[str]:
    """The few that a table of several results has room for, the headline first."""
    shown = (
        name
        for result in results
        for name in scorecard.names(result)
        if name == result.get("headline") or tasks.METRICS[name].is_main
    )
    return list(dict.fromkeys(shown))


def exports(results: Result) -> None:
    names = _main_metrics([results["keras"]])
    rows = (
        [kind, r["bytes"] // 1000, f"{r['latency_ms']:.2f}", *map(r.get, names), r["path"]]
        for kind, r in results.items()
    )
    table(["format", "kB", "ms", *names, "path"], rows)


def diagnosis(result: Result) -> None:
    titles = {
        "real": "training on the real pipeline",
        "replayed": "training on one replayed batch",
        "loader": f"the loader alone (cache: {result['cache']})",
        "loader_first_epoch": "the loader alone, first epoch",
    }
    size, times = result["batch_size"], result["step_ms"].items()
    rows = ([titles[kind], f"{ms:.1f}", round(1000 * size / ms)] for kind, ms in times)
    table(["", "ms a step", "examples/s"], rows)
    other = "compute" if result["bottleneck"] == "input" else "input"
    say(
        f"The bottleneck is {result['bottleneck']}: it takes {result['factor']:.1f} times as long "
        f"as {other}. Input costs {result['waiting']:.0%} of each step.\n{result['advice']}"
    )


def runs(listed: list[Result]) -> None:
    names = _main_metrics([run["metrics"] for run in reversed(listed)])
    rows = []
    for run in listed:
        facts = (run[key] for key in ("name", "time", "version", "outcome"))
        rows.append(["*" if run["is_current"] else "", *facts, *map(run["metrics"].get, names)])
    table(["", "run", "time", "dataset", "outcome", *names], rows)
    say("\n" + "\n".join(map(_verdict, listed)))


def comparison(listed: list[Result]) -> None:
    rows = [[key, *(run[key] for run in listed)] for key in ("time", "version", "outcome")]
    for name in dict.fromkeys(name for run in listed for name in run["settings"]):
        rows.append([name, *(str(run["settings"].get(name, "default")) for run in listed)])
    shown = dict.fromkeys(name for run in listed for name in scorecard.names(run["metrics"]))
    for part in ("val", "metrics"):
        for name in shown:
            values = [run[part].get(name) for run in listed]
            if any(value is not None for value in values):
                rows.append([f"{listed[0][part].get('split', 'val')} {name}", *map(figure, values)])
    table(["", *(run["name"] for run in listed)], rows)
    say("\n" + "\n".join(map(_verdict, listed)))
