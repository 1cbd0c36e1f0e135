"""Which images show the same picture, and which only look alike."""

import numpy as np
import pytest
from edited_copies import edits
from PIL import Image, ImageDraw, ImageOps
from support import encoded, photo, scene

from shardline.matching import candidates, confirm, features, search, symmetries, trials
from shardline.matching.confirm import Kind
from shardline.splitting import groups


def described(images):
    return [features.of_file(encoded(image, quality=85)) for image in images]


def groups_of(images):
    return groups.components(len(images), trials.ends(search.among(described(images)))).tolist()


@pytest.mark.parametrize("kind", [*edits.EDITS, "tiles"])
def test_each_edit_joins_its_own_photo_and_no_other(kind):
    random, images = np.random.default_rng(0), []
    for original in map(scene, range(6)):
        copy = None if kind == "tiles" else edits.EDITS[kind](original, random)
        images += (original, copy) if copy else edits.tiles(original, random)
    assert groups_of(images) == [number - number % 2 for number in range(12)]


def test_smooth_and_plain_pictures_are_joined_down_to_48_pixels():
    ramp = Image.radial_gradient("L").crop((0, 30, 160, 150))
    originals = [ramp, *(photo(seed, (160, 120)) for seed in range(30))]
    smaller = [image.resize((64, 48), Image.Resampling.LANCZOS) for image in originals]
    mirrored = [ImageOps.mirror(image) for image in originals]
    assert groups_of(originals + smaller + mirrored) == [*range(31)] * 3
    assert features.of_image(photo(0, (64, 47))) is None


def test_a_match_tells_its_kind_and_where_one_image_lies_on_the_other():
    whole = scene(1)  # 320×240
    left, right = whole.crop((0, 0, 200, 240)), whole.crop((100, 0, 300, 240))
    for a, b, kind, expected in [
        (whole, whole.resize((200, 100)), Kind.COPY, [[1, 0, 0], [0, 1, 0]]),
        (whole, whole.rotate(90, expand=True), Kind.EDITED_COPY, [[0, 1, 0], [-1, 0, 1]]),
        (whole, ImageOps.mirror(left), Kind.EDITED_COPY, [[-1.6, 0, 1], [0, 1, 0]]),
        (left, right, Kind.OVERLAP, [[1, 0, -0.5], [0, 1, 0]]),
    ]:
        match = confirm.compare(*described([a, b]))
        assert match.kind == kind
        np.testing.assert_allclose(match.map, expected, atol=0.02)


def watermarked(seed):
    image = scene(seed)
    ImageDraw.Draw(image).text((20, 80), "STOCK PHOTO\n© example", "white", font_size=40)
    return image


def in_a_border(seed):
    image = scene(100)
    image.paste(scene(seed).resize((200, 140)), (60, 50))
    return image


def in_a_rig(seed):
    return in_a_border(seed).rotate(seed - 4, Image.Resampling.BICUBIC, translate=(2 * seed, 0))


def before_a_fixed_camera(seed):
    image = scene(100)
    ImageDraw.Draw(image).ellipse((20 + 35 * seed, 100, 32 + 35 * seed, 112), "white", "black", 3)
    return image


def of_one_make(seed):
    grain = 150 + (np.asarray(scene(seed).convert("L"), float) - 128) / 6
    image = Image.fromarray(grain.astype(np.uint8))
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((4, 4, 316, 236), 30, outline=0, width=8)
    for y in (60, 120, 180):
        draw.line((20, y, 300, y), 20, 5)
    return image


def plain_shapes(seed):
    image = Image.new("RGB", (96, 96), "white")
    draw = ImageDraw.Draw(image)
    corners = np.random.default_rng(seed).integers(5, 60, (2, 2)).tolist()
    for shape, (x, y), colour in zip(
        (draw.rectangle, draw.ellipse), corners, ("blue", "red"), strict=True
    ):
        shape((x, y, x + 30, y + 24), colour)
    return image


@pytest.mark.parametrize(
    "make", [watermarked, in_a_border, in_a_rig, before_a_fixed_camera, of_one_make, plain_shapes]
)
def test_look_alikes_stay_apart_and_a_copy_among_them_is_found(make):
    images = [make(seed) for seed in range(8)]
    assert groups_of([*images, ImageOps.mirror(images[3])]) == [*range(8), 3]


def test_dozens_of_copies_and_hundreds_of_frames_connect_in_few_comparisons_and_any_order():
    random, strip = np.random.default_rng(0), scene(1, (960, 120))
    copies = [edits.turned(edits.cropped(scene(2), random), random) for _ in range(40)]
    frames = [strip.crop((x, 0, x + 160, 120)) for x in range(0, 780, 3)]
    images = described(copies + frames)
    found = search.among(images)
    assert groups.components(300, trials.ends(found)).tolist() == [0] * 40 + [40] * 260
    assert len(found) < 1.3 * len(images)

    order = random.permutation(60)
    straight, shuffled = search.among(images[:60]), search.among([images[i] for i in order])
    assert order[trials.ends(shuffled)].tolist() == trials.ends(straight).tolist()
    assert shuffled["map"].tobytes() == straight["map"].tobytes()


@pytest.mark.parametrize(("images", "entries"), [(1000, 10**6), (2, 500)])
def test_each_of_these_is_matched_to_one_of_those(monkeypatch, images, entries):
    monkeypatch.setattr(search, "IMAGES_AT_ONCE", images)
    monkeypatch.setattr(search, "ENTRIES_AT_ONCE", entries)
    those = described(map(scene, range(10)))
    these = [scene(20), scene(7).rotate(30), scene(21), scene(21).rotate(9), scene(7).rotate(180)]
    assert trials.ends(search.between(described(these), those)).tolist() == [[1, 7], [4, 7]]
    assert len(search.between([], those)) == len(search.between(those, [])) == 0
    assert len(search.among([])) == len(search.among(those[:1])) == 0


@pytest.mark.parametrize("size", [(48, 48), (48, 5000), (3000, 49), (700, 50)])
def test_any_shape_has_features(size):
    image = photo(3, size)
    assert groups_of([image, image.convert("L"), Image.new("L", size)]) == [0, 0, 2]


def test_candidates_are_few_among_identical_codes_and_new_images_get_theirs_alone():
    random = np.random.default_rng(0)
    entries = np.zeros(2000 * 20, candidates.ENTRY)
    entries["image"], entries["keypoint"] = np.divmod(np.arange(len(entries)), 20)
    entries["is_new"] = True
    codes = random.integers(0, 2**64, (2000, 20), np.uint64)
    codes[:500] = codes[0]
    codes[1900:] = codes[1000:1100] ^ np.uint64(1) << random.integers(0, 64, (100, 20), np.uint64)
    entries["code"] = codes.ravel()
    found = candidates.propose(entries)
    expected = [[i, i + 1] for i in range(499)] + [[i, i + 900] for i in range(1000, 1100)]
    assert sorted(trials.ends(found).tolist()) == expected
    entries["is_new"] = entries["image"] >= 1980
    assert candidates.propose(entries).tolist() == found[found["second"] >= 1980].tolist()


def test_small_images_share_a_hash_with_their_mirror_images_only():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 32, 3), np.uint8)
    views = [np.rot90(one, turns) for one in (pixels, pixels[::-1]) for turns in range(4)]
    hashes = np.array([symmetries.canonical_hash(view.copy()) for view in views], np.uint64)
    assert len(set(hashes >> 3)) == 1
    for view, moved in zip(views, symmetries.map_between(hashes[0], hashes), strict=True):
        x, y = (moved @ (5.5 / 32, 2.5 / 20, 1) * view.shape[1::-1]).astype(int)
        assert (view[y, x] == pixels[2, 5]).all()
    assert symmetries.canonical_hash(np.roll(pixels, 1, 1)) >> 3 != hashes[0] >> 3
    assert symmetries.canonical_hash(255 * np.eye(28, dtype=np.uint8)) is None
