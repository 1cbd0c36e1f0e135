import csv
import dataclasses

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, class_folders, photo, put

from shardline.dataset import convert as job
from shardline.dataset import summary
from shardline.errors import InputError
from shardline.reports import pages


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def changes(old, new):
    found = summary.difference(old, new)["changes"]
    return {kind: change["some"] for kind, change in found.items() if change["examples"]}


def rows(numbers, label=lambda i: i % 2):
    return "x,z,label\n" + "".join(f"{i / 7:.3f},{i * i},{label(i)}\n" for i in numbers)


def test_numbers_stay_numbers_and_formulas_stay_inert(tmp_path):
    table = put(tmp_path / "t.csv", rows(range(40), lambda i: i % 2 * 2 - 1))
    job.convert(build(table, tmp_path / "out"), str(tmp_path / "csv"), "csv")
    with open(tmp_path / "csv/train.csv") as stream:
        assert {row["label"] for row in csv.DictReader(stream)} == {"-1", "1"}
    cells = ["-1.5e-3", "-1+1", "=1", "-A1", "-1\n=2"]
    assert pages.spreadsheet(cells, []) == "-1.5e-3,'-1+1,'=1,'-A1,\"'-1\n=2\"\r\n"


def test_an_interrupted_convert_goes_on_and_spares_users_files(tmp_path, monkeypatch):
    source = class_folders(tmp_path / "source", range(20))
    for i in range(2):
        put(source / f"cat/{'é' * 124}{i}.jpg", photo(100 + i))
    dataset, out = build(source, tmp_path / "out"), tmp_path / "csv"
    job.convert(dataset, str(tmp_path / "whole"), "csv")
    whole = files(tmp_path / "whole")
    assert len(whole) == 22 + 3

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(job, "_csv", interrupt)
        job.convert(dataset, str(out), "csv")
    put(out / "notes.txt", "mine")
    put(out / "val.csv", "mine too")
    with pytest.raises(InputError, match="val.csv is not as convert writes it"):
        job.convert(dataset, str(out), "csv")
    (out / "val.csv").rename(out / "my.csv")
    put(out / "images/.shardline-0123456789abcdef.tmp", "half")
    job.convert(dataset, str(out), "csv")
    assert files(out) == whole | {"notes.txt": b"mine", "my.csv": b"mine too"}


def test_diff_follows_an_image_through_moves(tmp_path):
    source = class_folders(tmp_path / "source", range(20))
    first = build(source, tmp_path / "out")
    (source / "cat/0.jpg").rename(source / "dog/0.jpg")
    (source / "cat/2.jpg").rename(source / "cat/two.jpg")
    put(source / "cat/4.jpg", photo(99))
    assert changes(first, build(source, tmp_path / "out")) == {
        "relabelled": ["dog/0.jpg"],
        "renamed": ["cat/two.jpg"],
        "replaced": ["cat/4.jpg"],
    }


def test_diff_tells_an_identity_from_a_label_and_a_renamed_class_from_drift(tmp_path):
    source = class_folders(tmp_path / "source", range(20), ["images"])
    table = "file,label,who\n" + "".join(f"{i}.jpg,{'ab'[i % 2]},p{i}\n" for i in range(20))
    put(source / "labels.csv", table)
    first = build(source, tmp_path / "out", identity="who")
    put(source / "labels.csv", table.replace("p7", "q7").replace(",a,", ",c,"))
    second = build(source, tmp_path / "out", identity="who")
    manifest = second.manifest.model_copy(update={"renamed": {"a": "c"}})
    second = dataclasses.replace(second, manifest=manifest)
    assert changes(first, second) == {"reidentified": ["images/7.jpg"]}
    assert summary.difference(first, second)["drift"]["classes"] == 0


def test_diff_follows_rows_whose_lines_shift(tmp_path):
    first = build(put(tmp_path / "t.csv", rows(range(60))), tmp_path / "out")
    edited = rows([100, 101, *range(1, 60)], lambda i: i % 2 if i != 9 else 0)
    assert changes(first, build(put(tmp_path / "t.csv", edited), tmp_path / "out")) == {
        "added": ["t.csv:2", "t.csv:3"],
        "removed": ["t.csv:2"],
        "relabelled": ["t.csv:12"],
    }


def test_arrow_gets_no_python_file_which_could_abort_the_exit(dots, monkeypatch):
    monkeypatch.setattr(pq, "read_table", lambda source, **_: type(source))
    assert dots.read_index() is pa.OSFile
