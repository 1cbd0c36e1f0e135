import pytest
from support import boxes, build, class_folders, faults, labels, put, splits, voc

import shardline
from shardline.beam_jobs.corrections import reading
from shardline.errors import InputError
from shardline.fileformats import corrections
from shardline.fileformats.corrections import Change, Correction

CLEAN = "example,action,label,xmin,ymin,xmax,ymax\nété/1.jpg,label,dog\nb.jpg,drop\nc.jpg,add,1,2.5,3,40,50\n"
SAVED = {
    "excel": "\ufeffExample;Action;Label;xmin;ymin;xmax;ymax;\r\nété/1.jpg; Label ;dog;;;;;\r\n;;;\r\nb.jpg;DROP\r\nc.jpg;add;1,0;2,5;3;40;50\r\nd.jpg;keep;cat\r\n".encode(),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": ("Table 1\n" + CLEAN).replace("\n", "\r").encode(),
    "typed": 'new label, name, action, xmin, ymin, xmax, ymax\ndog, "été/1.jpg"\n, b.jpg, drop\n1, c.jpg, add, 2.5, 3, 40, 50\n, d.jpg'.encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, way):
    expected = [
        Correction("été/1.jpg", Change("label", "dog")),
        Correction("b.jpg", Change("drop")),
        Correction("c.jpg", Change("add", "1", (2.5, 3, 40, 50))),
    ]
    for content in (SAVED[way], corrections.as_csv(expected).encode()):
        assert list(reading.read(str(put(tmp_path / "a.csv", content))).values()) == expected


def test_corrections_change_labels_and_nothing_else(tmp_path):
    class_folders(source := tmp_path / "source")
    options = {"stratify": True, "copies": "exact"}
    before = build(source, out := tmp_path / "out", **options)
    first, second, *_ = cats = sorted(name for name in splits(before) if name.startswith("cat"))
    lines = [f"{first},Dog", f"{second.upper()},drop".replace("/", "\\")]
    lines += [f"{source / name},dog" for name in cats[2:8]]
    file = put(source / "fixes.csv", "\n".join(["example,label", *lines]))
    after = build(source, out, corrections=file, **options)
    expected = labels(before) | dict.fromkeys([first, *cats[2:8]], "dog")
    assert labels(after) == {name: label for name, label in expected.items() if name != second}
    assert splits(after).items() < splits(before).items()
    assert splits(build(source, tmp_path / "fresh", corrections=file, **options)) == splits(after)
    assert {(first, "repaired", "corrected"), (second, "ignored", "dropped")} < faults(after)
    stored = [int(n) for _, batch in shardline.batches(after, "train") for n in batch]
    assert sum(stored) == after.manifest.splits["train"].classes[1]

    moved = file.rename(tmp_path / "elsewhere.csv")
    assert build(source, out, corrections=moved, **options).path == after.path
    for line, cause in [
        ("cat/99.jpg,dog", r'elsewhere.csv:2: there is no example "cat/99.jpg"'),
        (f"{first},dgo", r'no class "dgo". Did you mean "dog"'),
        (f"{first},dog\n{first},cat", r":3: .* a line above"),
    ]:
        with pytest.raises(InputError, match=cause):
            build(source, out, corrections=put(moved, f"example,label\n{line}"), **options)
    undone = build(source, out, corrections=put(moved, "example,label\n"), **options)
    assert undone.path != after.path
    assert (labels(undone), splits(undone)) == (labels(before), splits(before))


def test_boxes_are_added_removed_and_given_another_class(tmp_path):
    voc(source := tmp_path / "source")
    before = build(source, tmp_path / "out", resize=48, copies="exact")
    name = {name.rpartition("/")[2].partition(".")[0]: name for name in splits(before)}
    a, b, c, *_ = stems = list(boxes(before))
    place = ",".join(str(2 * corner) for corner in boxes(before)[b][0][1:])
    lines = f"{name[a]},add,dog,60,2,90,22\n{name[b]},remove,,{place}\n{name[c]},label,"
    other = "cat" if boxes(before)[c][0][0] == "dog" else "dog"
    file = put(tmp_path / "fixes.csv", f"example,action,label,xmin,ymin,xmax,ymax\n{lines}{other}")
    after = boxes(build(source, tmp_path / "out", resize=48, copies="exact", corrections=file))
    assert sorted(after[a]) == sorted([*boxes(before)[a], ("dog", 30, 1, 45, 11)])
    assert (after[b], after[c]) == ([], [(other, *boxes(before)[c][0][1:])])
    assert all(after[stem] == boxes(before)[stem] for stem in stems[3:])
    put(file, f"example,action,xmin,ymin,xmax,ymax\n{name[a]},remove,1,1,30,30")
    with pytest.raises(InputError, match="no box there. The nearest is at"):
        build(source, tmp_path / "out", copies="exact", corrections=file)


def test_equal_rows_of_a_table_stay_in_their_splits(tmp_path):
    rows = [f"{i % 2},{i % 3},{'ab'[i % 5 < 2]}" for i in range(150)]
    source = put(tmp_path / "rows.csv", "\n".join(["x,y,label", *rows]))
    before = build(source, tmp_path / "out")
    lines = [f"rows.csv:{line},{('a', 'b', 'drop')[line % 3]}" for line in range(2, 40)]
    for some in (lines, lines[::2], []):
        after = build(
            source, tmp_path / "out", corrections=put(tmp_path / "c.csv", "\n".join(some))
        )
        assert splits(after).items() <= splits(before).items()
    assert labels(after) == labels(before)


def test_a_fingerprint_follows_a_row_that_moves(tmp_path):
    rows = [f"{i},{i * i % 17},{'ab'[i % 2]}" for i in range(60)]
    source = put(tmp_path / "rows.csv", "\n".join(["size,y,label", *rows]))
    index = build(source, tmp_path / "out").index.to_pylist()
    known_by = next(
        corrections.fingerprint(r["checksum"]) for r in index if r["name"] == "rows.csv:2"
    )
    text = corrections.as_csv([Correction("rows.csv:2", Change("label", "b"), known_by)])
    put(source, "\n".join(["size,y,label", "99,1,a", *rows]))
    after = labels(build(source, tmp_path / "out", corrections=put(tmp_path / "c.csv", text)))
    assert (after["rows.csv:2"], after["rows.csv:3"]) == ("a", "b")
    put(source, "\n".join(["size,y,label", *rows[1:]]))
    with pytest.raises(InputError, match="has changed since"):
        build(source, tmp_path / "out", corrections=tmp_path / "c.csv")
