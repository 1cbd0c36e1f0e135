"""Tables of features, and tables that hold their images."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from digits import DIGIT_CONTENT, DIGITS, content
from support import WHOLE, build, encoded, faults, labels, put

from shardline.errors import InputError
from shardline.fileformats import record_keys

ROWS = [
    (i * 1.5, 1000 + i / 4, ("red", "blue", "")[i % 3], ("no", "yes")[i % 2]) for i in range(30)
]
CLEAN = "size,weight,colour,label\n" + "".join("{},{},{},{}\n".format(*row) for row in ROWS)
TABLES = {
    "clean.csv": CLEAN,
    "excel.csv": "\ufeffsep=;\r\nSurvey 2024;;;\r\n\r\n"
    + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n").replace("label", "LABEL"),
    "grouped.csv": "size,weight,colour,label\n"
    + "".join('{},"{:,.2f}",{},{}\n'.format(*row) for row in ROWS),
    "indexed.tsv": "\tsize\tweight\tcolour\tlabel\n"
    + "".join("{}\t{}\t{}\t{}\t{}\n".format(i, *row) for i, row in enumerate(ROWS)),
    "headless.data": CLEAN.partition("\n")[2].rstrip(),
    "lines.jsonl": "\n\n".join(
        json.dumps(dict(zip(("size", "weight", "colour", "label"), row, strict=True)))
        for row in ROWS
    ),
}


def rows_of(dataset):
    columns = [
        dataset.index[record_keys.FEATURE + name].to_pylist() for name in dataset.manifest.columns
    ]
    return sorted(zip(*columns, labels(dataset).values(), strict=True))


@pytest.mark.parametrize("name", TABLES)
def test_features_as_people_save_them(tmp_path, name):
    assert rows_of(build(put(tmp_path / name, TABLES[name]), tmp_path / "out")) == ROWS


def test_features_zipped_with_their_labels(tmp_path):
    put(tmp_path / "source/X_train.txt", "".join(f"  {row[0]}   {row[1]}\n" for row in ROWS))
    put(tmp_path / "source/y_train.txt", "".join(f"{row[3]}\n" for row in ROWS))
    assert rows_of(build(tmp_path / "source", tmp_path / "out")) == [
        (a, b, d) for a, b, _, d in ROWS
    ]
    with pytest.raises(InputError, match="30 rows but .* 2 labels"):
        build(
            tmp_path / "source/X_train.txt",
            tmp_path / "short",
            labels_file=put(tmp_path / "short.txt", "a\nb\n"),
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a;label\n" + "".join(f"1,{i}00;x\n" for i in range(9)),
            "line .* decimal comma or a thousands",
        ),
        (CLEAN.replace("red", "rosé").encode("cp1252"), "line 2 is not UTF-8"),
        ("a,price\n" + "".join(f"1,p{i}\n" for i in range(99)), '"price" has 99 different values'),
        (CLEAN.replace(",red,", ',"red,', 1), "quote"),
        ("", "empty"),
    ],
)
def test_an_ambiguous_table_gets_a_message(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        build(put(tmp_path / "table.csv", text), tmp_path / "out")


def test_identity_and_time_from_columns(tmp_path):
    text = "Patient,seen,x,outcome\n" + "".join(
        f"{'pP'[i % 2]}{i // 4},2024/1/{1 + i // 4},{i},{i % 2}\n" for i in range(80)
    )
    dataset = build(
        put(tmp_path / "table.csv", text), tmp_path / "out", identity="patient", time="seen"
    )
    assert list(dataset.manifest.columns) == ["x"]
    by_x = dict(
        zip(dataset.index["feature/x"].to_pylist(), dataset.index["split"].to_pylist(), strict=True)
    )
    assert [by_x[i] for i in range(80)] == ["train"] * 64 + ["val"] * 8 + ["test"] * 8


def test_parquet_with_embedded_images(tmp_path):
    from PIL import Image

    cells = [{"bytes": encoded(Image.fromarray(digit), "png"), "path": None} for digit in DIGITS]
    pq.write_table(
        pa.table({"image": cells, "label": np.arange(30) % 3}),
        tmp_path / "d.parquet",
        row_group_size=7,
    )
    assert content(build(tmp_path / "d.parquet", tmp_path / "out")) == DIGIT_CONTENT


def test_rows_and_faults_keep_their_line_numbers(tmp_path):
    lines = [
        "Survey",
        "",
        "x,note,label",
        '1, "a, b",no',
        '2,"two',
        'lines",yes',
        "3,short",
        ",,",
        "x,note,label",
        "4,c,no,,",
        "5,d,yes,extra",
        "6,'=e,yes",
    ]
    source = put(tmp_path / "t.csv", "\r\n".join(lines))
    dataset = build(source, tmp_path / "out", split=WHOLE, max_rejected=0.5)
    notes = {row["name"]: row["feature/note"] for row in dataset.index.to_pylist()}
    assert notes == {"t.csv:4": "a, b", "t.csv:5": "two\nlines", "t.csv:10": "c", "t.csv:12": "=e"}
    assert {file: action for file, action, _ in faults(dataset)} == {
        "t.csv:1": "ignored",
        "t.csv:7": "rejected",
        "t.csv:9": "ignored",
        "t.csv:11": "rejected",
    }
