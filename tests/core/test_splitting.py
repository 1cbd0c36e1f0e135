from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.runtime import hashing
from shardline.splitting import assign, groups, ties
from shardline.splitting.groups import NOWHERE

SHARES = np.array([0.8, 0.1, 0.1])
seeds = st.integers(0, 10_000)


def identities(count, seed=0, largest=1, classes=3, **more):
    """The first identities of one endless, seeded population."""
    numbers = np.arange(count)
    keys = hashing.mix(numbers, seed)
    order = np.argsort(keys)
    sizes = (1 + hashing.mix(numbers, seed + 1) % np.uint64(largest)).astype(np.int32)[order]
    label = (hashing.uniform(hashing.mix(numbers, seed + 2)) ** 3 * classes).astype(np.int32)[order]
    pairs = np.stack([numbers.astype(np.int32), label], axis=1)
    fields = {"earlier": np.full(count, NOWHERE, np.int8)} | more
    return assign.Identities(keys[order], sizes, pairs, **fields)


@given(st.integers(3, 400), seeds, st.sampled_from([1, 5, 200]), st.integers(1, 12), st.booleans())
def test_the_three_aims(count, seed, largest, classes, stratify):
    given_ = identities(count, seed, largest, classes)
    split = assign.assign(given_, SHARES, seed, stratify=stratify)
    assert set(split) == {0, 1, 2}
    label = given_.classes[:, 1]
    for one in set(label):
        if (label == one).sum() >= 3:
            assert set(split[label == one]) == {0, 1, 2}
    # Covering the classes comes first, and may take more than val's and test's shares.
    if count >= 12 * classes:
        excess = np.bincount(split, given_.sizes) - SHARES * given_.sizes.sum()
        assert np.abs(excess).max() <= max(0.01 * given_.sizes.sum(), given_.sizes.max()) + 1e-6


@given(st.integers(1000, 4000), seeds, st.sampled_from([1, 20]))
def test_one_percent_more_moves_under_two_percent(count, seed, largest):
    before, after = (
        identities(count, seed, largest),
        identities(count + count // 100, seed, largest),
    )
    old = assign.assign(before, SHARES, seed)
    new = assign.assign(after, SHARES, seed)[np.isin(after.keys, before.keys)]
    assert (old != new).mean() < 0.02


@given(seeds)
def test_stratifying_holds_the_shares_in_each_class(seed):
    given_ = identities(600, seed, classes=5)
    split, label = assign.assign(given_, SHARES, seed, stratify=True), given_.classes[:, 1]
    for one in range(5):
        counts = np.bincount(split[label == one], minlength=3)
        assert np.abs(counts - SHARES * counts.sum()).max() <= max(1, 0.01 * counts.sum()) + 1


@given(st.integers(3, 200), seeds)
def test_what_an_earlier_version_placed_stays(count, seed):
    earlier = np.random.default_rng(seed).integers(-1, 3, count).astype(np.int8)
    split = assign.assign(identities(count, seed, 9, earlier=earlier), SHARES, seed)
    assert (split == earlier)[earlier != NOWHERE].all()


@given(st.integers(20, 200), seeds)
def test_a_clean_complete_source_is_kept_and_a_missing_split_is_carved_from_train(count, seed):
    home = np.append([0, 1, 2], np.random.default_rng(seed).choice(3, count - 3, p=[0.6, 0.2, 0.2]))
    counts = np.eye(3, dtype=np.int32)[home]
    kept = assign.assign(
        identities(count, seed, in_source=counts), assign.source_shares(counts), seed
    )
    assert (kept == home).all()

    home[home == 1] = 0
    counts = np.eye(3, dtype=np.int32)[home]
    carved = assign.assign(
        identities(count, seed, in_source=counts), assign.source_shares(counts), seed
    )
    assert ((carved == 2) == (home == 2)).all()
    assert (carved == 1).any()


def mended(counts, seed):
    given_ = identities(len(counts), seed, classes=1, in_source=counts)
    given_ = replace(given_, sizes=counts.sum(axis=1))
    return assign.assign(given_, assign.source_shares(counts), seed)


@given(seeds)
def test_a_few_leaks_are_mended_with_the_fewest_moves(seed):
    counts = np.eye(3, dtype=np.int32)[np.repeat([0, 1, 2], [120, 40, 40])]
    leaks = np.random.default_rng(seed).integers(0, 3, (12, 3), np.int32)
    counts = np.concatenate([counts, leaks[leaks.any(axis=1)]])
    split = mended(counts, seed)
    assert (counts[np.arange(len(counts)), split] == counts.max(axis=1)).all()


@given(seeds)
def test_a_split_that_mending_drains_is_filled_again(seed):
    counts = np.repeat(np.array([[3, 0, 1], [4, 0, 0], [0, 1, 0]], np.int32), [100, 50, 70], axis=0)
    split = mended(counts, seed)
    assert (split[100:] == counts[100:].argmax(axis=1)).all()
    assert np.abs(np.bincount(split, counts.sum(axis=1)) - counts.sum(axis=0)).max() <= 8


@given(st.integers(3, 100), seeds)
def test_time_runs_from_train_to_test(count, seed):
    latest = np.append([0, 1, 2], np.random.default_rng(seed).integers(0, 30, count - 3))
    split = assign.assign_by_time(identities(count, seed, 50), latest, SHARES)
    assert latest[split == 0].max() < latest[split == 1].min()
    assert latest[split == 1].max() < latest[split == 2].min()


def graph(seed, count=60):
    random = np.random.default_rng(seed)
    return (
        random.integers(0, 40, count).astype(np.uint64),
        random.integers(0, count, (15, 2)),
        random,
    )


@given(seeds)
def test_groups_join_copies_whatever_the_order(seed):
    own, copies, random = graph(seed)
    keys, group = groups.join(own, copies)
    assert (group[copies[:, 0]] == group[copies[:, 1]]).all()
    assert all(len(set(group[own == key])) == 1 for key in own)
    order = random.permutation(len(own))
    other_keys, other = groups.join(own[order], np.argsort(order)[copies][::-1])
    assert (other_keys[other] == keys[group][order]).all()


@given(seeds)
def test_without_the_bridges_no_group_is_held_in_two_splits_and_none_could_come_back(seed):
    own, overlaps, random = graph(seed)
    picture = groups.components(len(own), random.integers(0, len(own), (8, 2)))
    tied = ties.Ties(own, picture, picture[overlaps])
    pins = np.where(own < 20, own.astype(int) % 3, NOWHERE).astype(np.int8)

    def is_torn(kept):
        return groups.spread(tied.join(kept)[1][kept], pins[kept]).any()

    kept = ~ties.bridges(tied, pins[:, None], random.permutation(len(own)))
    assert not is_torn(kept)
    assert all(is_torn(kept | (np.arange(len(own)) == row)) for row in np.flatnonzero(~kept))


@pytest.mark.parametrize(("split", "leaked"), [([0, 1, 2], [0, 1, 1]), ([2, 1, -1], [1, 0, 0])])
def test_the_later_split_is_the_one_that_leaked(split, leaked):
    assert groups.leaked(np.zeros(3, int), np.array(split, np.int8)).tolist() == list(
        map(bool, leaked)
    )
