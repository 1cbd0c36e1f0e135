"""Each command's result as text."""

from typing import Any

from shardline.errors import plural
from shardline.flows.cli.terminal import say, table
from shardline.reports.pages import figure
from shardline.tasks import METRICS

Result = dict[str, Any]


def dataset(described: Result) -> None:
    classes, objects = described["classes"], described["task"] == "objects"
    say(described["path"])
    say(
        f"{described['task']}, read as {described['source_format']}; "
        f"{plural(len(classes), 'class')}: {_some(classes)}"
    )
    if features := list(described["columns"]):
        say(f"{plural(len(features), 'feature')}: {_some(features)}")
    table(
        ["split", "examples", "identities", *["objects"] * objects, "shards", "MB"],
        (
            [
                name,
                s["examples"],
                s["identities"],
                *[s["objects"]] * objects,
                len(s["files"]),
                -(-s["bytes"] // 10**6),
            ]
            for name, s in described["splits"].items()
        ),
    )
    for note in described["notes"]:
        say(note)
    if described["rejected"] or described["repaired"]:
        say(f"Details: {described['path']}/rejects.csv")


def _some(names: list[str]) -> str:
    return ", ".join(names[:20]) + ", ..." * (len(names) > 20)


def inspection(described: Result) -> None:
    dataset(described)
    say()
    splits = described["splits"]
    table(
        ["class", *splits],
        (
            [name, *(s["classes"][name] for s in splits.values())]
            for name in described["classes"][:100]
        ),
    )
    say()
    amounts = described["statistics"].items()
    table(
        ["", "min", "median", "max"],
        ([name, *(f"{v:g}" for v in values.values())] for name, values in list(amounts)[:100]),
    )
    if described["sheet"]:
        say(f"\nPictures: {described['sheet']}")


def audit(result: Result) -> None:
    splits = result["splits"].items()
    table(
        ["split", "examples", "leaked", "missing classes"],
        ([n, s["examples"], s["leaked"], ", ".join(s["missing_classes"])] for n, s in splits),
    )
    for kind in ("shared_identities", "exact_duplicates", "near_duplicates", "conflicting_labels"):
        say(f"{kind.replace('_', ' ').capitalize()}: {len(result[kind]):,}")
        for found in result[kind][:6]:
            if isinstance(found, dict):
                say(
                    f"  {found['identity']}: "
                    f"{', '.join(f'{n:,} in {split}' for split, n in found['examples'].items())}"
                )
            else:
                say(f"  {found[0]['name']} and {found[1]['name']}")
    for note in result["notes"]:
        say(note)
    held_out = sum(split["examples"] for name, split in list(splits)[1:])
    if leaked := result["leaked_examples"]:
        say(
            f"{leaked:,} of {held_out:,} held-out examples share an identity or a copy with an "
            "earlier split."
        )
    else:
        say("No leak found.")
    say(f"Pairs side by side: {result['page']}")


def metrics(result: Result) -> None:
    def margin(name: str) -> str:
        if name in result.get("spread", ()):
            return f"± {result['spread'][name]:.4f}"
        return " to ".join(map(figure, result.get("intervals", {}).get(name, ())))

    last = "spread" if "spread" in result else "95% interval" if result["intervals"] else ""
    rows = ([name, result[name], margin(name)] for name in METRICS if result.get(name) is not None)
    table([f"{result['split']}, {plural(result['examples'], 'example')}", "", last], rows)
    for note in result["notes"]:
        say(note)


def run(result: Result) -> None:
    say()
    metrics(result["metrics"])
    folder = result["out"] if result["is_current"] else result["folder"]
    if val := result["val"]:
        sides = {"new": val, "current": result["current_val"]}
        shown = {title: figures for title, figures in sides.items() if figures}
        rows = ([n, *(f.get(n) for f in shown.values())] for n in METRICS if val.get(n) is not None)
        say()
        table([f"val, {plural(val['examples'], 'example')}", *shown], rows)
    say(f"\n{_verdict(result)}")
    if result["is_current"] != (result["outcome"] == "promoted"):
        say(f"After a rollback it is {'' if result['is_current'] else 'not '}the current model.")
    say(f"\nModel:  {folder}/model\nReport: {folder}/report.html")


def _verdict(run: Result) -> str:
    outcome = {"promoted": "was promoted", "kept": "was not promoted", "failed": "failed the gate"}
    return f"Run {run['name']} {outcome[run['outcome']]}: {run['reason']}"


def difference(result: Result) -> None:
    say(
        f"{result['old']} to {result['new']}: {result['shards_reused']} of "
        f"{result['shards']} shards reused"
    )
    for kind, change in result["changes"].items():
        splits = ", ".join(f"{count:,} in {split}" for split, count in change["splits"].items())
        say(
            f"{kind}: {change['examples']:,}"
            + f" ({splits}), such as {', '.join(change['some'][:3])}" * bool(splits)
        )
    for former, name in result["renamed_classes"].items():
        say(f"The class {former} is now called {name}.")
    say()
    table(
        ["share of class", "before", "after"],
        ([name, *map(float, shares)] for name, shares in result["classes"].items()),
    )
    say()
    shifts = (
        [name, *map(float, values), result["drift"][name]]
        for name, values in result["medians"].items()
    )
    table(
        ["median", "before", "after", "drift"],
        [*shifts, ["classes", None, None, result["drift"]["classes"]]],
    )


def exports(results: Result) -> None:
    names = [
        n
        for n in ("position_color_accuracy", "mean_error_px", "f1", "ap50", "accuracy", "auc")
        if results["keras"].get(n) is not None
    ]
    rows = (
        [kind, r["bytes"] // 1000, f"{r['latency_ms']:.2f}", *(r[n] for n in names), r["path"]]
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
    rows = (
        [titles[kind], f"{ms:.1f}", round(1000 * result["batch_size"] / ms)]
        for kind, ms in result["step_ms"].items()
    )
    table(["", "ms a step", "examples/s"], rows)
    other = "compute" if result["bottleneck"] == "input" else "input"
    say(
        f"The bottleneck is {result['bottleneck']}: it takes {result['factor']:.1f} times as long "
        f"as {other}. Input costs {result['waiting']:.0%} of each step.\n{result['advice']}"
    )


def runs(listed: list[Result]) -> None:
    names = [
        n
        for n in ("position_color_accuracy", "f1", "ap50", "accuracy", "auc")
        if any(r["metrics"].get(n) is not None for r in listed)
    ]
    rows = (
        [
            "*" * r["is_current"],
            r["name"],
            r["time"],
            r["version"],
            r["outcome"],
            *map(r["metrics"].get, names),
        ]
        for r in listed
    )
    table(["", "run", "time", "dataset", "outcome", *names], rows)
    say()
    for one in listed:
        say(_verdict(one))


def comparison(listed: list[Result]) -> None:
    rows: list[list[Any]] = [
        [key, *(run[key] for run in listed)] for key in ("time", "version", "outcome")
    ]
    for name in dict.fromkeys(name for run in listed for name in run["settings"]):
        rows.append([name, *(str(run["settings"].get(name, "default")) for run in listed)])
    for part in ("val", "metrics"):
        for name in (n for n in METRICS if any(run[part].get(n) is not None for run in listed)):
            rows.append(
                [
                    f"{listed[0][part].get('split', 'val')} {name}",
                    *(figure(run[part].get(name)) for run in listed),
                ]
            )
    table(["", *(run["name"] for run in listed)], rows)
    say()
    for one in listed:
        say(_verdict(one))
