"""No code outside a task's own parts asks which task it has.

The code that reads a source may name a task, as `Masks.name`. There is no task to ask yet: it
decides which of the source's labels are wanted, and so which task the dataset will have.
"""

import ast
import re

import pytest
from support import ROOT

from shardline import tasks

PARTS = ("shardline/tasks", "shardline/loader/tasks", "model/tasks")
CHOOSING = ("beam_jobs/sources", "beam_jobs/indexing/label_kinds.py")
NAMES = {name for task in tasks.ALL for name in (task.name, task.name_for_tables) if name}
CLASSES = {type(task).__name__ for task in tasks.ALL}
# A batch or a row that has one of these columns gives its task away.
LABELS = {name for task in tasks.ALL for name in (*task.indexed.names, *task.listed.names)}


def texts(node):
    members = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return {member.value for member in members if isinstance(member, ast.Constant)}


def asks(node, reads_files, chooses):
    """A source may look for a column named `label` in a user's file."""
    if isinstance(node, ast.Attribute) and node.attr in ("name", "name_for_tables"):
        return not chooses and ast.unparse(node.value).rpartition(".")[2] in CLASSES
    if isinstance(node, ast.Compare):
        sides = [node.left, *node.comparators]
        is_task = any(re.search(r"\b(task|task_name|asked)\b", ast.unparse(s)) for s in sides)
        has_labels = isinstance(node.ops[0], ast.In | ast.NotIn) and texts(node.left) & LABELS
        names = NAMES.intersection(text for side in sides for text in texts(side))
        return (is_task and names) or (not reads_files and (has_labels or names - {"table"}))
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
        return CLASSES & set(re.findall(r"\w+", ast.unparse(node.args[1])))
    if isinstance(node, ast.Dict):
        keys = {text for key in node.keys for text in texts(key)}
        # Among the names of formats, `table` and `masks` are formats too.
        return len(NAMES & keys - ({"table"} if reads_files else set())) > 1
    return isinstance(node, ast.MatchValue) and texts(node.value) & NAMES


def branches(code, reads_files=False, chooses=False):
    return [node.lineno for node in ast.walk(ast.parse(code)) if asks(node, reads_files, chooses)]


@pytest.mark.parametrize(
    "code",
    [
        "manifest.task == 'table'",
        "design.task not in ('objects', 'x')",
        "kind != 'classification'",
        "'boxes' in batch",
        "kind == Masks.name",
        "isinstance(task, tasks.Objects)",
        "{'objects': f, 'classification': g}[name]",
        "match task:\n case 'objects': pass",
    ],
)
def test_the_check_sees_each_way_to_ask(code):
    assert branches(code)


def test_only_a_tasks_own_parts_ask_which_task_it_is():
    found = []
    for folder in ("shardline", "beam_jobs", "model", "flows"):
        for path in (ROOT / folder).rglob("*.*"):
            name = str(path.relative_to(ROOT))
            if path.suffix == ".py" and not name.startswith(PARTS):
                lines = branches(
                    path.read_text(),
                    name.startswith("beam_jobs/sources"),
                    name.startswith(CHOOSING),
                )
                found += [f"{name}:{line}" for line in lines]
            elif path.suffix == ".html" and re.search(r"task *(==|!=|in )", path.read_text()):
                found.append(name)
    assert found == []
