import shutil
from pathlib import Path

from support import build, checksums, class_folders, faults, photo, splits, video

import shardline
from shardline.beam_jobs import sources
from shardline.config.spec import Data, Split
from shardline.runtime import storage


def add(root, person, label):
    seed = 100 * person + 10 * len(label)
    pictures = [photo(seed + i, (48, 32)) for i in range(3)]
    return video(root / f"Subject {person}/{label}/1.mp4", pictures, rate=2)


def spooled(out):
    return {path: path.stat().st_mtime_ns for path in (out / ".shardline/listed-spool").iterdir()}


def test_clips_build_grow_and_are_repaired(tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    for person in range(6):
        add(source, person, "fall"), add(source, person, "sit")
    add(source, 0, "fall").with_name("2.mp4").write_bytes(b"no video")
    first = build(source, out)
    assert first.classes == ["fall", "sit"]
    assert len(first) == 36
    assert faults(first) == {("Subject 0/fall/2.mp4", "rejected", "unreadable video")}
    assert len({(name.split("/")[0], split) for name, split in splits(first).items()}) == 6

    kept = spooled(out)
    assert build(source, out, trust=True).path == first.path  # It lists again, and decodes nothing.
    assert spooled(out) == kept

    shutil.rmtree(out / ".shardline/listed-spool")
    Path(first.file(first.shards()[0])).write_bytes(b"")
    assert shardline.verify(out, repair=True, workers=1)

    add(source, 6, "sit")
    second = build(source, out)
    assert splits(first).items() < splits(second).items()
    assert not kept.keys() & spooled(out).keys()


def test_a_video_stays_whole_and_its_bytes_do_not_depend_on_the_workers(tmp_path):
    for person in range(4):
        add(tmp_path / "source", person, "fall"), add(tmp_path / "source", person, "sit")
    one, two = (
        build(tmp_path / "source", tmp_path / f"{n}", workers=n, identity="file", copies="exact")
        for n in (1, 2)
    )
    assert checksums(one) == checksums(two)
    assert len({(name.split("#")[0], split) for name, split in splits(one).items()}) == 8


def test_clips_in_a_bucket_give_the_same_bytes(s3, tmp_path):
    for person in range(3):
        for path in (add(tmp_path / "source", person, label) for label in ("fall", "sit")):
            storage.write(f"s3://bucket/clips/{path.relative_to(tmp_path)}", path.read_bytes())
    remote = build("s3://bucket/clips/source", "s3://bucket/clips/out", copies="exact")
    assert checksums(remote) == checksums(
        build(tmp_path / "source", tmp_path / "a", copies="exact")
    )


def test_a_dataset_that_left_its_videos_out_goes_on_doing_so(tmp_path):
    earlier = shardline.open(Path(__file__).parents[3] / "stored/1/run/dataset").manifest
    earlier = earlier.model_copy(update={"source_format": "folders"})
    class_folders(tmp_path / "source", range(4))
    for i in range(6):
        video(tmp_path / f"source/cat/take{i}.mp4", [photo(i)])

    def read(earlier, **settings):
        data = Data(source=str(tmp_path / "source"), **settings)
        return sources.read(data, Split(), str(tmp_path / "work"), earlier)

    assert not read(earlier).layout.reads_videos
    assert "give --fps 2" in read(earlier).listing.notes[0]
    assert read(earlier, fps=2).layout.reads_videos
    assert read(None).layout.reads_videos
