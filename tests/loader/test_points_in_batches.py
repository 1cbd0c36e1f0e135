import numpy as np
import pytest
from keypoints_support import SIZES, poses, upside_down, with_points
from scipy import ndimage
from support import WHOLE, build

import shardline
from shardline.errors import InputError


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("points")
    source = with_points(folder / "source", range(24), most=2)
    return build(source, folder / "out", split=WHOLE, copies="exact")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"augment": shardline.Augment(flip="both", scale=0.4, shift=0.3)},
        {"augment": shardline.Augment(flip="horizontal", turn=180, quarter_turns=True)},
        {"augment": True, "transform": upside_down},
    ],
)
def test_points_stay_on_their_pixels_and_on_their_side(dataset, options):
    ((images, labels),) = shardline.batches(dataset, image_size=(80, 112), **options)
    points, visible = labels["points"] * (80, 112), labels["visible"]
    assert points.shape == (24, 2, 3, 2) and visible.sum() > 50
    assert not points[~visible].any() and not visible[labels["classes"] < 0].any()
    assert ((labels["points"] >= 0) & (labels["points"] <= 1)).all()
    gaps, colours = [], np.full(visible.shape, -1)
    for i, n, k in np.argwhere(visible):
        top, left = points[i, n, k].astype(int) - 7
        if (patch := images[i, max(top, 0) :, max(left, 0) :][:15, :15]).shape == (15, 15, 3):
            colours[i, n, k] = patch[7, 7].argmax()
            spot = (patch[..., colours[i, n, k]] - patch[7, 7].max() / 2).clip(0)
            if min(top, left) >= 0:
                gaps.append(
                    np.add(ndimage.center_of_mass(spot), (top, left)) + 0.5 - points[i, n, k]
                )
    assert np.abs(gaps).max() < 0.3 and np.abs(np.mean(gaps, axis=0)).max() < 0.05
    # Whatever the mirror does, the left ear stays on the same side of the face. So in a mirror
    # image it is the spot that was the right one.
    whole = (colours >= 0).all(axis=2)
    (y1, x1), (y2, x2) = (points[whole][:, 1:] - points[whole][:, :1]).transpose(1, 2, 0)
    assert (y1 * x2 > y2 * x1).all()
    is_flipped = getattr(options.get("augment"), "flip", "none") != "none"
    assert set(map(tuple, colours[whole])) == {(0, 1, 2), (0, 2, 1) if is_flipped else (0, 1, 2)}


def test_a_flip_is_refused_where_left_and_right_are_not_known(tmp_path):
    source = with_points(tmp_path / "source", range(2), names=["a", "b", "c"])
    dataset = build(source, tmp_path / "out", split=WHOLE, copies="exact")
    with pytest.raises(InputError, match="A flip must swap left and right points"):
        shardline.load(dataset, augment=shardline.Augment(flip="horizontal"))


def test_one_example_and_tfds_have_the_stored_points(dataset):
    wanted = poses(4, SIZES[1])[..., ::-1] / SIZES[1][::-1] * [[0], [1], [1]]
    labels = shardline.example(dataset, "4.png")[1]
    assert labels["points"] == pytest.approx(wanted)
    assert labels["visible"].tolist() == [[False, True, True]]
    tfds = pytest.importorskip("tensorflow_datasets")
    examples = tfds.builder_from_directory(dataset.path).as_dataset("train").as_numpy_iterator()
    (one,) = (one for one in examples if one["image/filename"] == b"4.png")
    assert one["image/object/keypoint/x"] == pytest.approx(wanted[0, :, 1])
    assert one["image/object/keypoint/visibility"].tolist() == [0, 1, 2]
    assert one["image/object/keypoint/num"].tolist() == [2]
    assert one["image/object/keypoint/text"].tolist() == [b"nose", b"left_ear", b"right_ear"]
