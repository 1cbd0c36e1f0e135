"""Proposing pairs of images that may match, without comparing all pairs.

All keypoints are sorted by their codes, several times over with the bits in another order. Codes
that differ in few bits then lie side by side in some of the orders, and each such meeting is a vote
for a pair of images. The work for a keypoint is the same however many others look like it.

Codes meet only if they begin alike, and all the orders of a family begin with the same eight bits.
So `votes` gives one result however the codes are divided by their `buckets`, and `tally` however
the votes are divided by their pairs.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from shardline.matching import keypoints
from shardline.runtime import hashing
from shardline.splitting import groups

FAMILIES, BUCKETS = 5, 256
ENTRY = np.dtype([("code", "<u8"), ("image", "<u4"), ("keypoint", "u1"), ("is_new", "?")])
VOTE = np.dtype([("first", "<u4"), ("second", "<u4"), ("keypoint", "u1"), ("weight", "u1")])
CANDIDATE = np.dtype([("first", "<u4"), ("second", "<u4"), ("votes", "<u4")])

_ORDERS = 4  # In each family.
_BUCKET_BITS = 8
_FARTHEST_CODE, _FARTHEST_AMONG_MOST = 14, 6
_BITS_OF_FEW = 21  # About 10,000 images have this few keypoints.
_WHOLE_WEIGHT = 3
_FEWEST_VOTES = 16
_MOST_FOR_EACH = 12


def entries(points: Sequence[np.ndarray], images: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """An `ENTRY` for each keypoint of the images with these numbers."""
    counts = np.array([len(one) for one in points], int)
    found = np.empty(counts.sum(), ENTRY)
    found["code"] = np.frombuffer(b"".join(one.tobytes() for one in points), keypoints.KEYPOINT)[
        "code"
    ]
    found["image"], found["is_new"] = np.repeat(images, counts), np.repeat(is_new, counts)
    found["keypoint"] = np.arange(len(found)) - np.repeat(np.cumsum(counts) - counts, counts)
    return found


def propose(entries: np.ndarray) -> np.ndarray:
    """The `CANDIDATE`s of entries that fit in memory together."""
    return tally(np.concatenate([votes(entries, one, len(entries)) for one in range(FAMILIES)]))


def buckets(entries: np.ndarray, family: int) -> np.ndarray:
    """For each entry, a number under `BUCKETS` that it shares with all it can meet."""
    return (entries["code"] >> _BUCKET_BITS * family).astype(np.uint8)


def votes(entries: np.ndarray, family: int, total: int) -> np.ndarray:
    """The `VOTE`s within one family, for pairs with a new image.

    Args:
        entries: whole buckets, each in the order of its images.
        total: the number of entries in all buckets.
    """
    # A few codes share each prefix, however many there are.
    shift = 64 - max(_BUCKET_BITS, total.bit_length() - 3)
    farthest = _farthest(total)
    new, found = np.flatnonzero(entries["is_new"]), []
    for codes in _in_each_order(entries, family):
        if len(new) < len(entries):
            prefixes = (codes >> shift).view(np.int64)
            near_new = np.flatnonzero(np.isin(prefixes, prefixes[new], kind="table"))
            order, codes = _sorted(codes[near_new])
            order = near_new[order]
        else:
            order, codes = _sorted(codes)
        differing = codes[1:] ^ codes[:-1]
        distance = np.bitwise_count(differing)
        at = np.flatnonzero((distance <= farthest) & (differing < 1 << shift))
        ends = order[at], order[at + 1]
        first, second = entries.take(np.minimum(*ends)), entries.take(np.maximum(*ends))
        found.append(_votes(first, second, distance[at]))
    return np.concatenate(found)


def votes_between(these: np.ndarray, those: np.ndarray, family: int, total: int) -> np.ndarray:
    """The `VOTE`s of each of these entries for those nearest to it. No image is in both.

    `those` are whole buckets, out of `total` entries.
    """
    found = []
    for sought, codes in zip(*(_in_each_order(one, family) for one in (these, those)), strict=True):
        order, codes = _sorted(codes)
        places = np.searchsorted(codes, sought)
        for step in (-1, 0):
            beside = order.take(places + step, mode="clip")
            distance = np.bitwise_count(codes.take(places + step, mode="clip") ^ sought)
            at = np.flatnonzero(distance <= _farthest(total))
            found.append(_votes(these.take(at), those.take(beside[at]), distance[at]))
    return np.concatenate(found)


def _farthest(total: int) -> int:
    """The most bits in which two of so many codes may differ, and still vote.

    Among more codes, neighbours are closer by chance, and a copy's far codes are seldom neighbours.
    Without a tighter limit, votes by chance would far outnumber the keypoints.
    """
    doublings = max(total.bit_length() - _BITS_OF_FEW, 0)
    return max(_FARTHEST_CODE - doublings, _FARTHEST_AMONG_MOST)


def _in_each_order(entries: np.ndarray, family: int) -> Iterator[np.ndarray]:
    """The codes with their bits in each order of a family."""
    pieces = entries["code"].copy().view("<u2").reshape(-1, 4).T.astype(np.intp, order="C")
    for order in range(_ORDERS):
        codes, *rest = map(np.take, _piece_values(family, order), pieces)
        for values in rest:
            codes |= values
        yield codes


def _piece_values(family: int, order: int) -> np.ndarray:
    """[4,65536] what each 16 bits of a code become in one order."""
    bits = np.arange(64)
    # A code's first bits are its lowest frequencies, which edits change least. They tend to lead.
    lateness = hashing.uniform(hashing.mix(bits, family * _ORDERS + order)) + bits / 80
    lateness[bits // _BUCKET_BITS == family] = -1
    places = np.argsort(np.argsort(lateness, kind="stable"))
    values = np.zeros((4, 1), np.uint64)
    for bit in (np.uint64(1) << (63 - places).astype(np.uint64)).reshape(4, 16).T:
        values = np.hstack([values, values | bit[:, None]])
    return values


def _votes(first: np.ndarray, second: np.ndarray, distance: np.ndarray) -> np.ndarray:
    found = np.empty(len(first), VOTE)
    found["first"], found["second"] = first["image"], second["image"]
    found["keypoint"], found["weight"] = first["keypoint"], _FARTHEST_CODE + 2 - distance
    whole = np.maximum(first["keypoint"], second["keypoint"]) < keypoints.WHOLE
    found["weight"][whole] *= _WHOLE_WEIGHT
    return found.compress(
        (first["image"] != second["image"]) & (first["is_new"] | second["is_new"])
    )


def _sorted(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stable `argsort`, which by itself takes many times as long, and the codes in that order."""
    # Each code's place replaces its last bits. The few codes that differ only there are redone.
    last_bits = np.uint64((1 << len(codes).bit_length()) - 1)
    keys = codes & ~last_bits
    keys |= np.arange(len(codes), dtype=np.uint64)
    keys.sort()
    same = np.flatnonzero(keys[1:] ^ keys[:-1] <= last_bits)
    keys &= last_bits
    order, tied = keys.view(np.int64), groups.distinct(np.append(same, same + 1))
    order[tied] = order[tied][np.argsort(codes[order[tied]], kind="stable")]
    return order, codes.take(order)


def tally(votes: np.ndarray) -> np.ndarray:
    """The `best` `CANDIDATE`s. A keypoint's votes for one pair count once, at their greatest."""
    pairs, pair = np.unique(
        votes["first"].astype(np.uint64) << 32 | votes["second"], return_inverse=True
    )
    ballots = np.sort(pair << 16 | votes["keypoint"].astype(int) << 8 | votes["weight"])
    ballots = ballots[np.diff(ballots >> 8, append=-1) != 0]
    found = np.empty(len(pairs), CANDIDATE)
    found["first"], found["second"] = pairs >> 32, pairs & 0xFFFFFFFF
    found["votes"] = np.bincount(ballots >> 16, ballots & 255, len(pairs))
    found = found[found["votes"] >= _FEWEST_VOTES]
    return found[best(found)]


def best(found: np.ndarray, always: np.ndarray | None = None) -> np.ndarray:
    """Which candidates are among the best few of one of their images, or marked in `always` [P].

    Those with most votes come first.
    """
    order = np.lexsort((found["second"], found["first"], ~found["votes"]))
    chosen = ranks(found["first"][order], found["second"][order]).min(axis=1) < _MOST_FOR_EACH
    return order[chosen if always is None else chosen | always[order]]


def ranks(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[P,2] how many earlier candidates each of a candidate's two images has."""
    return groups.occurrences(np.stack([first, second], axis=1).ravel()).reshape(-1, 2)
