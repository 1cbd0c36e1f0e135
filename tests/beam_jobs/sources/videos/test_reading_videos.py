import io
import json
import zipfile

import numpy as np
import pytest
from listed import found_in, items_in, listed, write
from PIL import Image
from support import encoded, photo, video

from shardline.beam_jobs import sources
from shardline.beam_jobs.indexing import identity, references
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.interface import Example
from shardline.config.spec import Data, Split
from shardline.errors import InputError

PHOTO = encoded(photo(0))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """1.2 seconds at 10 a second. Frame `i` has the grey 20 `i`."""
    greys = [Image.new("RGB", (40, 32), (20 * i,) * 3) for i in range(12)]
    return video(tmp_path_factory.mktemp("clip") / "a.mp4", greys).read_bytes()


def frames(name, label, numbers=(0, 5, 10)):
    return {f"{name}#{number}": label for number in numbers}


def test_class_folders_of_clips(tmp_path, clip):
    notes = "File Name,Classes\n1.mp4,Sitting[0 to 1]\n9.mp4,Lying[1 to 2]\n"
    files = {"cat/1.mp4": clip, "dog/1.MOV": clip, "dog/2.mp4": clip[:400]}
    write(tmp_path / "a", files | {"cat.csv": notes, "dog.csv": notes})
    expected = frames("cat/1.mp4", "cat") | frames("dog/1.MOV", "dog")
    assert listed(tmp_path / "a") == expected
    assert [f[:3] for f in found_in(tmp_path / "a")] == [
        ("dog/2.mp4", "rejected", "unreadable video")
    ]
    assert len(listed(tmp_path / "a", fps=5)) == 12
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    assert listed(tmp_path / "a.zip") == expected


@pytest.mark.parametrize(
    ("names", "are_read"),
    [
        (["demo.mp4"], False),
        (["cat/demo.mp4"], False),
        (["videos/a.mp4", "videos/b.mp4", "videos/c.mp4"], False),
        ([f"videos/{i}.mp4" for i in range(9)], False),
        (["cat/0.MOV", "cat/2.MOV", "dog/1.MOV"], False),
        (["cat/a.mp4", "cat/b.mp4", "dog/a.mp4"], True),
    ],
)
def test_videos_beside_images(tmp_path, clip, names, are_read):
    stills = {f"{('cat', 'dog')[i % 2]}/{i}.jpg": ("cat", "dog")[i % 2] for i in range(6)}
    write(tmp_path, dict.fromkeys(stills, PHOTO) | dict.fromkeys(names, clip))
    more = {frame: name[:3] for name in names if are_read for frame in frames(name, None)}
    assert listed(tmp_path) == stills | more


def test_a_table_of_features_stays_one_beside_a_video(tmp_path, clip):
    rows = "".join(f"{i},take{i}.mp4,{'ab'[i % 2]}\n" for i in range(20))
    write(tmp_path, {"data.csv": f"size,take,label\n{rows}", "demo.mp4": clip})
    for source in (tmp_path, tmp_path / "data.csv"):
        layout = sources.read(Data(source=str(source)), Split(), f"{tmp_path}-work").layout
        assert (layout.rows, layout.reads_videos) == (20, False)


@pytest.mark.parametrize("given", ["", "labels.csv"])
@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("path,label\nvideos/a.mp4,cat\nb.mp4,dog", {"a": (0, 5, 10), "b": (0, 5, 10)}),
        ("a.mp4,cat\nb.mp4,dog", {"a": (0, 5, 10), "b": (0, 5, 10)}),
        ("video,label\na,cat\nb,dog", {"a": (0, 5, 10), "b": (0, 5, 10)}),
        ("video,frame,label\na.mp4,3,cat\na.mp4,4,cat\nb.mp4,0,dog", {"a": (3, 4), "b": (0,)}),
        ("file,label\na.mp4#7,cat\nb.mp4#11,dog", {"a": (7,), "b": (11,)}),
        ("clip,start,end,label\na,0.2,0.5,cat\nb,0:00.6,,dog", {"a": (2,), "b": (6, 10)}),
        ("clip,start_frame,end_frame,label\na,2,5,cat\nb,9,9,dog", {"a": (2, 5), "b": (9,)}),
    ],
)
def test_tables_that_name_clips(tmp_path, clip, table, expected, given):
    write(tmp_path, {"labels.csv": table, "videos/a.mp4": clip, "videos/b.mp4": clip})
    a, b = expected.values()
    both = frames("videos/a.mp4", "cat", a) | frames("videos/b.mp4", "dog", b)
    assert listed(tmp_path / given) == both


def test_a_table_that_labels_few_of_the_clips_is_not_taken_for_features(tmp_path, clip):
    write(tmp_path, {f"{name}.mp4": clip for name in "abcde"})
    write(tmp_path, {"labels.csv": "video,label\na.mp4,cat\nb.mp4,dog"})
    with pytest.raises(InputError, match="have no labels"):
        listed(tmp_path)


def test_labels_that_fit_no_frame_are_rejected(tmp_path, clip):
    header = "video,frame,label,xmin,ymin,xmax,ymax\n"
    rows = "a.mp4,1,cat,1,2,3,4\na.mp4,1,dog,5,6,7,8\na.mp4,12,cat,1,2,3,4\nb.mp4,,cat,1,2,3,4\n"
    write(tmp_path, {"boxes.csv": header + rows, "a.mp4": clip, "b.mp4": clip})
    assert listed(tmp_path) == {"a.mp4#1": [("cat", 1, 2, 3, 4), ("dog", 5, 6, 7, 8)]}
    assert sorted(f.file for f in found_in(tmp_path)) == ["a.mp4#12", "b.mp4"]
    write(tmp_path, {"boxes.csv": "video,start,end,label\na,0,0.7,cat\na,0.5,2,dog\nb,5,6,cat\n"})
    assert listed(tmp_path) == {"a.mp4#0": "cat", "a.mp4#10": "dog"}
    assert sorted(f.file for f in found_in(tmp_path)) == ["a.mp4#5", "b.mp4"]


def track(*boxes, more=""):
    shapes = "".join(
        f'<box frame="{frame}" outside="{outside}" keyframe="1" xtl="{x}" ytl="2" xbr="30" ybr="9"/>'
        for frame, x, outside in boxes
    )
    return f'<track label="cat" {more}>{shapes}</track>'


def task(number, source):
    said = f"<id>{number}</id><mode>interpolation</mode><source>{source}</source>"
    return f"<task>{said}<start_frame>0</start_frame><stop_frame>11</stop_frame></task>"


def cat(x):
    return [("cat", x, 2, 30, 9)]


def test_cvat_keyframes_are_joined_on_the_frames_of_the_video(tmp_path, clip):
    tracks = track((1, 0, 0), (4, 6, 0), (5, 6, 1), (10, 1, 0))
    xml = f"<annotations><meta>{task(1, 'old name.mp4')}</meta>{tracks}</annotations>"
    write(tmp_path / "a", {"annotations.xml": xml, "a.mp4": clip})
    boxes = {1: cat(0), 2: cat(2), 3: cat(4), 4: cat(6), 5: [], 10: cat(1), 11: cat(1)}
    assert listed(tmp_path / "a") == {f"a.mp4#{n}": one for n, one in boxes.items()}
    assert list(listed(tmp_path / "a/annotations.xml", fps=2)) == ["a.mp4#1", "a.mp4#5", "a.mp4#10"]
    (reader,) = sources.read(
        Data(source=str(tmp_path / "a")), Split(), str(tmp_path)
    ).listing.readers
    examples = list(reader(spool := Spool(f"{tmp_path}/spool")))
    spool.flush()
    contents = references.fetch(one.image[:3] for one in examples)
    assert [round(np.mean(Image.open(io.BytesIO(one))) / 20) for one in contents] == list(boxes)


def test_a_cvat_project_numbers_its_videos_on(tmp_path, clip):
    tracks = track((11, 1, 0), more='task_id="1"') + track((23, 2, 0), more='task_id="2"')
    meta = f"<project><tasks>{task(1, 'a.mp4')}{task(2, 'b.mp4')}</tasks></project>"
    xml = f"<annotations><meta>{meta}</meta>{tracks}</annotations>"
    write(tmp_path, {"annotations.xml": xml, "a.mp4": clip, "b.mp4": clip})
    assert listed(tmp_path) == {"a.mp4#11": cat(1), "b.mp4#11": cat(2)}


@pytest.mark.parametrize(
    ("truth", "footage", "names"),
    [
        ("s/gt/gt.txt", "s/img1/00000{}.jpg", ["s/img1/000001.jpg", "s/img1/000003.jpg"]),
        ("gt/gt.txt", "img1/00000{}.jpg", ["img1/000001.jpg", "img1/000003.jpg"]),
        ("annotations/s.txt", "sequences/s/{}.jpg", ["sequences/s/1.jpg", "sequences/s/3.jpg"]),
        ("s/gt/gt.txt", "s/take.mp4", ["s/take.mp4#0", "s/take.mp4#2"]),
        ("s_gt.txt", "s.mp4", ["s.mp4#0", "s.mp4#2"]),
    ],
)
def test_mot_tracks(tmp_path, clip, truth, footage, names):
    lines = "1,1,4,2,26,7,1,1,1.0\r\n3,1,5,2,25,7,1,1,0\r\n3,2,1,1,2,2,0,7,0.5\r\n"
    files = {footage.format(i): clip if "mp4" in footage else PHOTO for i in (1, 2, 3)}
    beside = truth.rpartition("/")[0] or "."
    write(tmp_path, files | {truth: lines, f"{beside}/labels.txt": "cat\n", "s/det/det.txt": lines})
    hidden = [("cat", 5, 2, 30, 9, "crowd"), ("__ignore__", 1, 1, 3, 3, "crowd")]
    assert listed(tmp_path) == dict(zip(names, [cat(4), hidden], strict=True))
    assert (
        len({one.identity for one in items_in(tmp_path) if isinstance(one, Example)} - {None}) == 1
    )


def test_label_studio_classes_of_clips(tmp_path, clip):
    result = [{"from_name": "choice", "type": "choices", "value": {"choices": ["cat"]}}]
    tasks = [
        {"data": {"video": "/data/upload/1/0123abcd-a.mp4"}, "annotations": [{"result": result}]}
    ]
    write(tmp_path, {"export.json": json.dumps(tasks), "a.mp4": clip})
    assert listed(tmp_path) == frames("a.mp4", "cat")


def test_clips_without_labels_get_the_usual_advice(tmp_path, clip):
    write(tmp_path, {"cat.1.mp4": clip, "dog.1.mp4": clip})
    with pytest.raises(InputError, match="--class-from"):
        listed(tmp_path)
    assert set(listed(tmp_path, class_from=r"([^/]+)[._]\d+\.\w+$").values()) == {"cat", "dog"}


def test_python_items_can_be_videos(tmp_path, clip):
    write(tmp_path, {"a.mp4": clip, "mine.py": "items = [('a.mp4', 'cat')]"})
    assert listed(f"{tmp_path}/mine.py:items") == frames("a.mp4", "cat")


@pytest.mark.parametrize(
    ("file", "wider"),
    [
        ("person07_boxing_d1_uncomp.avi", "person07"),
        ("v_Biking_g03_c02.avi", "v_Biking_g03"),
        ("S001C002P003R002A013_rgb.avi", "P003"),
        ("staircase2.mp4", None),
        ("13.mp4", None),
    ],
)
def test_a_videos_name_can_give_a_wider_identity(file, wider):
    assert identity.from_video_name(file) == wider
