"""The search for copies on public datasets, whose names it never sees."""

import numpy as np
import pytest
from edited_copies import edits

from shardline.matching import features, search, trials
from shardline.splitting import groups


def searched(folder, pattern):
    """The files, their matching pairs, and each file's group."""
    files = sorted(folder.glob(pattern))
    pairs = trials.ends(search.among([features.of_file(file.read_bytes()) for file in files]))
    return files, pairs, groups.components(len(files), pairs)


def held_out_and_tied_to_train(files, group, folder):
    is_held = np.array([file.relative_to(folder).parts[0] != "train" for file in files])
    return np.isin(group[is_held], group[~is_held]).sum()


def test_overlapping_fields_and_other_exposures_are_joined(real):
    assert len(searched(real / "voc_bccd", "**/JPEGImages/*.jpg")[1]) >= 25
    assert 20 <= len(set(searched(real / "masks_tile", "Imgs/*.jpg")[2])) <= 25


def test_frames_are_joined_within_their_videos(real):
    files, pairs, group = searched(folder := real / "yolo_cones", "*/images/*.jpg")
    assert held_out_and_tied_to_train(files, group, folder) >= 140
    video = np.array([file.name.split("_mp4")[0] for file in files])
    assert (video[pairs[:, 0]] == video[pairs[:, 1]]).all()


def test_bursts_are_joined(real):
    files, _, group = searched(folder := real / "bursts_eggs", "*/*.jpg")
    assert held_out_and_tied_to_train(files, group, folder) >= 60


@pytest.mark.parametrize(
    ("name", "pattern"), [("regression_elpv", "images/*"), ("folders_signdigits", "Dataset/*/*")]
)
def test_look_alikes_stay_apart(real, name, pattern):
    files, pairs, _ = searched(real / name, pattern)
    assert len(np.unique(pairs)) < 0.02 * len(files)


def test_edited_copies_of_real_photos_are_found(real):
    made = list(edits.pairs(edits.photos_in(real / "csv_raccoon/images"), seed=3))
    images = [features.of_file(content) for _, *both in made for content in both]
    group = groups.components(len(images), trials.ends(search.among(images)))
    assert (group[::2] == group[1::2]).mean() >= 0.97
