"""`python -m bench [JOB...]`: runs the races, and writes their table and chart to build/bench."""

import json
import os
import sys
from pathlib import Path

from matplotlib.figure import Figure

from bench import commands
from bench.jobs import JOBS
from bench.measure import ROOT, Results

_COLOURS = {"ours": "#1769e0", "peer": "#9aa3b2", "other": "#cfd5df", "limit": "#58b368"}


def table(results: Results) -> str:
    lines = [
        "| Job | Contender | Seconds | ÷ Shardline | Peak MB | Runs |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for title, rows in results.items():
        own = next((row["seconds"] for row in rows if row["role"] == "ours"), None)
        for row in rows:
            ratio = f"{row['seconds'] / own:.2f}" if own else ""
            first = title * (row is rows[0])
            lines.append(
                f"| {first} | {row['name']} | {row['seconds']:.2f} | {ratio} | "
                f"{row['megabytes']:,.0f} | {row['runs']} |"
            )
    return "\n".join(lines) + "\n"


def chart(results: Results, path: Path) -> None:
    races = {
        title: rows for title, rows in results.items() if any(row["role"] == "peer" for row in rows)
    }
    figure = Figure((13, 2.1 * -(-len(races) // 2)), layout="constrained")
    for number, (title, rows) in enumerate(races.items(), 1):
        axes = figure.add_subplot(-(-len(races) // 2), 2, number)
        names, seconds, roles = ([row[key] for row in rows] for key in ("name", "seconds", "role"))
        axes.bar_label(
            axes.barh(names, seconds, color=[_COLOURS[role] for role in roles]), fmt=" %.1f s"
        )
        axes.set(xticks=[], xlim=(0, 1.2 * max(seconds)), frame_on=False)
        axes.set_title(title, loc="right", size=10)
        axes.invert_yaxis()
    figure.savefig(path, dpi=80)


def main(names: list[str]) -> None:
    work = Path(os.environ.get("SHARDLINE_BENCH_FOLDER", ROOT / "build/bench")).absolute()
    work.mkdir(parents=True, exist_ok=True)
    jobs = JOBS | {"commands": commands.time_all}
    if unknown := set(names) - set(jobs):
        sys.exit(f"There is no job {min(unknown)}. The jobs are: {', '.join(jobs)}.")
    for name in names or jobs:
        print(name, file=sys.stderr, flush=True)
        (work / f"{name}.json").write_text(json.dumps(jobs[name](work), indent=1))
    saved = {file.stem: json.loads(file.read_text()) for file in work.glob("*.json")}
    results = {title: rows for name in JOBS for title, rows in saved.get(name, {}).items()}
    (work / "results.md").write_text(
        text := f"{table(results)}\n{commands.table(saved.get('commands', []))}"
    )
    if any(row["role"] == "peer" for rows in results.values() for row in rows):
        chart(results, work / "results.png")
    print(text)


if __name__ == "__main__":
    main(sys.argv[1:])
