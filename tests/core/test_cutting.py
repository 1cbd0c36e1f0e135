"""Cutting groups that are too large, and following chains of images."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from shardline.splitting import chains, cutting
from shardline.splitting.groups import NOWHERE

SHARES = np.array([0.8, 0.1, 0.1])
seeds = st.integers(0, 10_000)


def cut(points, reach, shares=SHARES, classes=None, free=None, stratify=False):
    """Cuts images at these points, which overlap within `reach` and begin in the first split."""
    pairs = KDTree(points).query_pairs(reach, p=np.inf, output_type="ndarray")
    classes = np.zeros(len(points), int) if classes is None else classes
    sizes = np.eye(classes.max() + 1, dtype=np.int32)[classes]
    counts = np.zeros((len(shares), sizes.shape[1]), int)
    counts[0] = sizes.sum(axis=0)
    free = np.ones(len(points), bool) if free is None else free
    given_ = np.zeros(len(points), np.int8), free, counts, cutting.Aim(shares, stratify)
    split = cutting.cut(sizes, pairs, *given_)
    assert (split == cutting.cut(sizes, pairs[::-1, ::-1], *given_)).all()
    ends = split[pairs]
    assert ((ends[:, 0] == ends[:, 1]) | (ends == NOWHERE).any(axis=1)).all()
    return split


def shares_of(split):
    return np.bincount(split[split != NOWHERE]) / (split != NOWHERE).sum()


def grid(side, seed=0):
    return np.random.default_rng(seed).permutation(np.argwhere(np.ones((side, side))))


@settings(max_examples=15)
@given(st.integers(200, 400), st.integers(1, 5), st.sampled_from([SHARES, np.full(5, 0.2)]), seeds)
def test_a_video_loses_only_the_frames_at_its_cuts(count, reach, shares, seed):
    split = cut(np.random.default_rng(seed).permutation(count)[:, None], reach, shares)
    assert (split == NOWHERE).sum() <= reach * (len(shares) - 1) + 1
    assert np.abs(shares_of(split) - shares).max() < 0.04


@settings(max_examples=10)
@given(st.integers(12, 40), seeds)
def test_a_map_loses_no_more_than_the_borders_of_two_corners(side, seed):
    split = cut(grid(side, seed), 1)
    assert (split == NOWHERE).sum() <= 2 * (2 * np.ceil(side * 0.1**0.5) + 1)
    assert np.abs(shares_of(split) - SHARES).max() < 0.025


def test_a_narrow_place_is_found():
    blocks = [np.argwhere(np.ones(s)) + at for s, at in (((20, 20), 0), ((10, 10), (5, 21)))]
    split = cut(np.concatenate([*blocks, [(10, 20)]]), 1, np.array([0.8, 0.2]))
    assert split.tolist() == [0] * 400 + [1] * 100 + [NOWHERE]


def test_images_that_all_overlap_are_not_cut():
    assert not cut(np.zeros((40, 1)), 1).any()


def test_what_is_placed_stays():
    points = grid(20)
    split = cut(points, 1, free=(free := points[:, 0] >= 10))
    assert not split[~free].any()
    assert shares_of(split).min() > 0.07


def test_stratifying_cuts_each_class():
    classes = np.repeat([0, 1], [400, 200])
    split = cut(np.arange(600)[:, None], 2, classes=classes, stratify=True)
    for label in (0, 1):
        assert np.abs(shares_of(split[classes == label]) - SHARES).max() < 0.03


def shifted(steps):
    maps = np.tile(np.eye(2, 3), (len(steps), 1, 1))
    maps[:, 0, 2] = steps
    return maps


def test_a_chain_lays_its_end_on_its_start_whichever_way_its_links_point():
    links = chains.Links(np.array([[1, 0], [1, 2]]), shifted([0.1, -0.3]), np.array([1, 1.5]))
    found = chains.follow(4, links, np.array([0]))
    assert (found.start.tolist(), found.heaviest.tolist()) == ([0, 0, 0, -1], [-1, 0, 1, -1])
    assert found.maps[2, :2] == pytest.approx(shifted([0.4])[0])


def test_a_pan_drifts_and_crops_of_one_picture_do_not():
    pairs = np.stack([np.arange(60), np.arange(1, 61)], axis=1)
    maps = shifted(np.append(np.full(60, 0.025), np.resize([0.3, -0.3], 60)))
    assert (
        chains.drifting(np.vstack([pairs, pairs + 100]), maps).tolist()
        == [True] * 60 + [False] * 60
    )
