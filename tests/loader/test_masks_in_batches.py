import numpy as np
import pytest
from masks_support import regions, with_masks
from scipy import ndimage
from support import WHOLE, build

import shardline

SIZES = ((96, 64), (40, 72), (50, 50))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks")
    source = with_masks(folder / "source", range(18), SIZES)
    return build(source, folder / "out", split=WHOLE, copies="exact")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"augment": shardline.Augment(flip="both")},
        {"augment": shardline.Augment(turn=180, quarter_turns=True)},
        {"transform": lambda image, mask: (image[:, ::-1], mask[:, ::-1])},
    ],
)
def test_masks_stay_on_their_pixels(dataset, options):
    ((images, labels),) = shardline.batches(dataset, image_size=(64, 80), **options)
    assert labels.shape == (18, 64, 80) and labels.dtype == np.int32
    assert set(np.unique(labels)) == {-1, 0, 1, 2}
    for label, channel in ((1, 0), (2, 2)):
        colour = images[..., channel].astype(float) - images[..., 1]
        shown = colour > colour.max(axis=(1, 2), keepdims=True).clip(100) / 2
        inside = ndimage.binary_erosion(shown, np.ones((1, 3, 3)))
        near = ndimage.binary_dilation(shown, np.ones((1, 3, 3)))
        near[:, [0, -1]] = near[:, :, [0, -1]] = True  # A region may lie just out of view.
        assert (labels[inside] == label).all() and near[labels == label].all()
        # Half a pixel's slip to one side would show in the mean.
        gaps = [
            np.subtract(ndimage.center_of_mass(a), ndimage.center_of_mass(b))
            for a, b in zip(shown, labels == label, strict=True)
            if min(a.sum(), b.sum()) > 50
        ]
        assert np.abs(np.mean(gaps, axis=0)).max() < 0.15
    assert images[labels == -1].mean() < 12


def test_one_example_and_tfds_have_the_stored_mask(dataset):
    assert (shardline.example(dataset, "images/4.png")[1] == regions(4, SIZES[1])).all()
    tfds = pytest.importorskip("tensorflow_datasets")
    examples = tfds.builder_from_directory(dataset.path).as_dataset("train").as_numpy_iterator()
    (one,) = (one for one in examples if one["image/filename"] == b"images/4.png")
    assert (one["image/segmentation/class/encoded"][..., 0] == regions(4, SIZES[1])).all()
