"""What lies around data without being part of it: tools' files, results and illustrations."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from urllib.parse import unquote

from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.splits import split_of_folder
from shardline.runtime import storage
from shardline.runtime.storage import File
from shardline.text import class_key

_OF_TOOLS = re.compile(
    r"/(?:\.(?!\./)|(?:__macosx|thumbs\.db|desktop\.ini|__pycache__|@eadir|\$recycle\.bin|wandb"
    r"|mlruns|lightning_logs|node_modules|site-packages)/|events\.out\.tfevents"
    r"|runs/(?:detect|segment|classify|pose|obb|(?:train|val)/exp\d*)/|labeled-data/[^/]+_labeled/)"
)
_RESULTS = re.compile(
    r"(?<![a-z])(?:results?|predictions?|preds?|submissions?|history|metrics|logs?|scores)(?![a-z])"
)
_OF_ILLUSTRATIONS = {
    "doc", "docs", "documentation", "assets", "figures", "figs", "fig", "plots", "charts", "graphs",
    "screenshots", "readme", "demo", "static", "media", "icons", "favicon", "logo", "results",
    "output", "outputs", "predictions", "logs", "runs", "reports", "notebooks",
}  # fmt: skip
_DOCUMENTS = (".md", ".rst", ".rmd", ".ipynb")
_MOST_DOCUMENTS, _DOCUMENT_BYTES = 50, 1 << 20
_LINK = re.compile(r"""(?:\]\(<?|src=\\?["']?|(?:image|figure):: )([^"'()<>\n\\?]{1,300})""")


def is_of_a_tool(name: str) -> bool:
    """Whether a file or folder is hidden, or one that a system or a training tool makes."""
    return bool(_OF_TOOLS.search(f"/{name.lower()}/"))


def is_named_like_results(name: str) -> bool:
    """Whether a file's name, or that of its folder, is one that a model's output would have."""
    return bool(
        _RESULTS.search(f"{posixpath.basename(posixpath.dirname(name))}/{stem(name)}".lower())
    )


def shown_in_documents(files: Mapping[str, File]) -> set[str]:
    """The files that a README or a notebook shows or links to."""
    documents = [name for name in files if name.lower().endswith(_DOCUMENTS)]
    shown = set()
    for name in sorted(documents, key=lambda name: name.count("/"))[:_MOST_DOCUMENTS]:
        text = storage.read(files[name].path, 0, _DOCUMENT_BYTES).decode(errors="replace")
        for link in _LINK.findall(text):
            parts = unquote(link.strip()).split("/")
            # A link may be relative, or an address that ends in the file's path.
            tails = ("/".join(parts[start:]) for start in range(len(parts)))
            near = posixpath.normpath(posixpath.join(posixpath.dirname(name), *parts))
            shown.add(next((path for path in (near, *tails) if path in files), ""))
    return shown - {""}


def illustrations(images: Collection[str], shown: set[str], classes: Collection[str]) -> set[str]:
    """The images in folders such as `docs`, and in those of which documents show the most.

    Such a folder can be a class, as `screenshots` is beside `photos`, or can hold the data. So it
    is kept if it is one of `classes`, lies in a split, or is about as large as its neighbours.
    """
    direct = Counter(name.rpartition("/")[0] for name in images)
    linked = Counter(name.rpartition("/")[0] for name in shown if name in images)
    below, beside = Counter[str](), defaultdict(list)
    for folder, count in direct.items():
        beside[posixpath.dirname(folder)].append(folder)
        below.update(dict.fromkeys(_lineage(folder), count))
    known = set(map(class_key, classes))

    def is_suspect(folder: str) -> bool:
        own = class_key(posixpath.basename(folder))
        is_hinted = own in _OF_ILLUSTRATIONS or 2 * linked[folder] > below[folder]
        return is_hinted and own not in known and not split_of_folder(folder)

    def holds_examples(folder: str) -> bool:
        others = [direct[f] for f in beside[posixpath.dirname(folder)] if f and f not in suspects]
        is_like_others = others and direct[folder] > 2 and 2 * direct[folder] > min(others)
        return bool(is_like_others) or (2 * below[folder] > len(images) and below[folder] > 50)

    suspects = set(filter(is_suspect, below))
    kept = {posixpath.basename(folder) for folder in suspects if holds_examples(folder)}
    tops = {folder for folder in suspects if posixpath.basename(folder) not in kept}
    aside = {folder for folder in direct if not tops.isdisjoint(_lineage(folder))}
    return {name for name in images if name.rpartition("/")[0] in aside} if aside else set()


def _lineage(folder: str) -> list[str]:
    """`a/b` gives `a` and `a/b`."""
    parts = folder.split("/") if folder else []
    return ["/".join(parts[: end + 1]) for end in range(len(parts))]
