"""A .zip or .tar file as the source."""

import io
import shutil
import tarfile
import zipfile

import pytest
from support import build, class_folders, encoded, faults, photo, voc

from shardline.beam_jobs.sources.discovery import archives
from shardline.errors import InputError


@pytest.mark.parametrize(
    ("kind", "make", "top"), [("zip", voc, "pets"), ("gztar", class_folders, ".")]
)
def test_an_archive_gives_what_its_folder_does(tmp_path, kind, make, top):
    root = make(tmp_path / "pets", range(12))
    packed = shutil.make_archive(tmp_path / "packed", kind, root if top == "." else tmp_path, top)
    dataset = build(packed, tmp_path / "out")
    assert dataset.manifest.version == build(root, tmp_path / "plain").manifest.version
    assert build(packed, tmp_path / "out").path == dataset.path
    assert not (tmp_path / "out/.shardline/work").exists()


def test_nothing_is_written_by_a_name_or_through_a_link(tmp_path):
    def pack(*names):
        with tarfile.open(tmp_path / "pets.tar", "w") as tar:
            link = tarfile.TarInfo("cat")
            link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "beside")
            tar.addfile(link)
            for i, name in enumerate(names):
                member = tarfile.TarInfo(name)
                member.size = len(content := encoded(photo(i)))
                tar.addfile(member, io.BytesIO(content))
        return tmp_path / "pets.tar"

    (tmp_path / "beside").mkdir()
    names = [f"{name}/{i}.jpg" for name in ("cat", "dog") for i in range(4)]
    dataset = build(pack(*names), tmp_path / "out")
    assert (len(dataset.index), faults(dataset)) == (8, {("cat", "ignored", "broken link")})
    for name in ("../../../beside/a.jpg", f"{tmp_path}/beside/a.jpg"):
        with pytest.raises(InputError, match="outside the archive"):
            build(pack(*names, name), tmp_path / "other")
    assert not list((tmp_path / "beside").iterdir())


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_BYTES"])
def test_limits_and_damage(tmp_path, monkeypatch, limit):
    with zipfile.ZipFile(path := tmp_path / "pets.zip", "w") as packed:
        for i in range(4):
            packed.writestr(f"cat/{i}.jpg", encoded(photo(i)))
    monkeypatch.setattr(archives, limit, 3)
    with pytest.raises(InputError, match="unpacks to more than"):
        build(path, tmp_path / "out")
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(InputError, match="cannot be unpacked"):
        build(path, tmp_path / "out")
