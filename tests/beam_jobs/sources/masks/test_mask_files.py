import numpy as np
import pytest
from masks_support import masks, named, regions, showing, with_masks
from PIL import ExifTags, Image, ImageFilter
from support import WHOLE, build, encoded, flip_a_byte, put

import shardline
from shardline.beam_jobs import sources
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.interface import Example, LabelError
from shardline.beam_jobs.sources.masks import legend, values
from shardline.config.spec import Data, Split
from shardline.dataset.convert import convert
from shardline.errors import CheckError, InputError
from shardline.runtime import storage
from shardline.tasks.masks import stored

QUICK = {"split": WHOLE, "copies": "exact", "max_rejected": 1}
RGB = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0]])
NAMES = ["soil", "crop", "weed"]
TWO = ["background", "foreground", "foreground"]


def read(root, **settings):
    """Each image's mask by class names, and the findings, without a build."""
    listing = sources.read(Data(source=str(root), **settings), Split(), f"{root}-work").listing
    spool = Spool(f"{root}-work/spool")
    items = [*listing.findings, *(item for reader in listing.readers for item in reader(spool))]
    spool.flush()
    found = {
        item.name: named(stored.decoded(storage.read(*item.mask[-3:])), item.mask.names)
        for item in items
        if isinstance(item, Example)
    }
    return found, {item.file: item for item in items if not isinstance(item, Example)}


def paletted(mask, order=(0, 1, 2)):
    image = Image.fromarray(np.uint8(order)[mask])
    image.putpalette(RGB[np.argsort(order)].tobytes())
    return image


def grey(*levels):
    return lambda mask, seed: Image.fromarray(np.uint8(levels)[mask])


def coloured(mask, seed):
    return Image.fromarray(RGB[mask])


def soft(mask, seed):
    """Soft on the inside, so that its middle stays where the edge was."""
    hard = np.uint8(mask > 0) * 255
    edge = hard != np.asarray(Image.fromarray(hard).filter(ImageFilter.BoxBlur(1)))
    fade = np.random.default_rng(seed).integers(1, 120, mask.shape, np.uint8)
    return Image.fromarray(np.where(edge, hard ^ fade, hard))


@pytest.mark.parametrize(
    ("save", "table", "names"),
    [
        (grey(0, 1, 2), None, "012"),
        (grey(0, 1, 255), None, ["0", "1", ""]),
        (grey(0, 128, 255), None, ["0", "128", "255"]),
        (grey(0, 255, 255), None, TWO),
        (soft, None, TWO),
        (lambda mask, _: Image.fromarray(mask > 0), None, TWO),
        (lambda mask, _: Image.fromarray(np.uint16(mask)), None, "012"),
        (lambda mask, _: Image.fromarray(np.uint8([[0] * 4, *[[0, 0, 0, 255]] * 2])[mask]), None, TWO),
        (lambda mask, _: paletted(mask), None, "012"),
        (lambda mask, seed: paletted(mask, np.roll([0, 1, 2], seed)), None, ["#000000", "#800000", "#008000"]),
        (coloured, None, ["#000000", "#800000", "#008000"]),
        (coloured, ("class_dict.csv", "name,r,g,b\nweed,0,128,0\ncrop,128,0,0\nVoid,0,0,0"), ["", "crop", "weed"]),
        (coloured, ("label_colors.txt", "0 0 0\tsoil\n128 0 0\tcrop\n0 128 0\tweed"), NAMES),
        (coloured, ("classes.json", '{"soil": "#000000", "crop": [128, 0, 0], "weed": "#008000"}'), NAMES),
        (lambda mask, _: paletted(mask), ("labelmap.txt", "# label:color_rgb\nsoil:0,0,0::\nweed:0,128,0::\ncrop:128,0,0::"), NAMES),
        (lambda mask, _: paletted(mask), ("class_names.txt", "soil\ncrop\nweed"), NAMES),
        (grey(0, 1, 2), ("_classes.csv", "Pixel Value, Class\n0, soil\n2, weed\n1, crop"), NAMES),
        (grey(0, 1, 2), ("classes.txt", "crop\nweed"), ["background", "crop", "weed"]),
        (grey(0, 255, 255), ("classes.txt", "crack"), ["background", "crack", "crack"]),
    ],
)  # fmt: skip
def test_values_become_classes(tmp_path, save, table, names):
    for seed in range(3):
        put(tmp_path / f"s/images/{seed}.jpg", showing(regions(seed)))
        put(tmp_path / f"s/masks/{seed}.png", save(regions(seed), seed))
    if table:
        put(tmp_path / "s" / table[0], table[1])
    expected = {f"images/{seed}.jpg": named(regions(seed), names) for seed in range(3)}
    assert read(tmp_path / "s") == (expected, {})


def test_a_foreground_of_1_among_those_of_255_is_never_lost(tmp_path):
    for seed, level in enumerate([1, 1, 255]):
        put(tmp_path / f"s/{seed}.jpg", showing(regions(seed)))
        put(tmp_path / f"s/{seed}_mask.png", grey(0, level, level)(regions(seed), seed))
    assert "it has 255, unlike the other masks" in read(tmp_path / "s")[1]["2.jpg"].reason
    two_classes = legend.of_sample([values.read((tmp_path / "s/2_mask.png").read_bytes())], [])
    with pytest.raises(LabelError, match="it has 1, unlike"):
        two_classes.applied(values.read((tmp_path / "s/0_mask.png").read_bytes()))


def test_jpeg_masks_have_only_their_classes(tmp_path):
    for seed in range(3):
        put(tmp_path / f"s/images/{seed}.jpg", showing(regions(seed, (200, 160))))
        put(tmp_path / f"s/masks/{seed}.jpg", grey(0, 255, 255)(regions(seed, (200, 160)), seed))
    assert read(tmp_path / "s")[0]["images/1.jpg"] == named(regions(1, (200, 160)), TWO)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{0}{1}.bmp", "{0}{1}.png"),
        ("{0}/{1}.png", "{0}/{1}_mask.png"),
        ("{0}/images/{1}.png", "{0}/labels/{1}.png"),
        ("img_dir/{0}/{1}.png", "ann_dir/{0}/{1}.png"),
        ("{0}/{1}.png", "{0}annot/{1}.png"),
        ("{0}/{1}.png", "{0}_labels/{1}_L.png"),
        ("leftImg8bit/{0}/c{1}/x_leftImg8bit.png", "gtFine/{0}/c{1}/x_gtFine_labelIds.png"),
        ("patient{1}/{0}.tif", "patient{1}/{0}_mask.tif"),
    ],
)
def test_masks_find_their_images(tmp_path, image, mask):
    places = [(split, i) for split in ("train", "val") for i in range(2)]
    for seed, place in enumerate(places):
        put(tmp_path / "s" / image.format(*place), showing(regions(seed)))
        put(tmp_path / "s" / mask.format(*place), Image.fromarray(regions(seed)))
    expected = {image.format(*place): named(regions(seed)) for seed, place in enumerate(places)}
    assert read(tmp_path / "s") == (expected, {})


def test_masks_that_do_not_fit_are_named(tmp_path):
    source = with_masks(tmp_path / "s", range(12))
    put(source / "classes.txt", "\n".join(NAMES))
    put(source / "masks/1.png", Image.fromarray(regions(1) * 7))
    put(source / "masks/2.png", Image.fromarray(regions(2)[:, :30]))
    put(source / "masks/3.png", Image.fromarray(regions(3).repeat(2, 0).repeat(2, 1)))
    put(source / "masks/4.png", b"broken")
    (source / "masks/5.png").unlink()
    (source / "images/6.png").unlink()
    dataset = build(source, tmp_path / "out", **QUICK)
    found = {one.file: one for one in dataset.findings()}
    assert {file: one.action for file, one in found.items()} == {
        **dict.fromkeys(
            ["images/1.png", "images/2.png", "images/4.png", "masks/6.png"], "rejected"
        ),
        "images/3.png": "repaired",
        "images/5.png": "ignored",
    }
    assert "masks/1.png: it has 7, 14, which classes.txt lacks" in found["images/1.png"].reason
    assert "the mask is 30×32 and the image is 48×32" in found["images/2.png"].reason
    assert masks(dataset) == {str(i): named(regions(i), NAMES) for i in (0, 3, *range(7, 12))}


@pytest.mark.parametrize("is_upright", [True, False])
def test_masks_follow_exif_and_resize(tmp_path, is_upright):
    undo = dict(zip(range(2, 9), (0, 3, 1, 5, 2, 6, 4), strict=True))
    for turn, method in undo.items():
        mask = (regions(turn) * 100).repeat(2, 0).repeat(2, 1)
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = turn
        image = showing(mask // 100).transpose(method)
        put(tmp_path / f"s/{turn}.jpg", encoded(image, exif=exif))
        saved = Image.fromarray(mask)
        put(tmp_path / f"s/{turn}_mask.png", saved if is_upright else saved.transpose(method))
    dataset = build(tmp_path / "s", tmp_path / "out", resize=48, **QUICK)
    assert masks(dataset) == {str(t): named(regions(t), ["0", "100", "200"]) for t in undo}
    for row in dataset.index.to_pylist():
        is_red = np.asarray(dataset.pixels(row))[..., 0] > 128
        assert (is_red == (regions(int(row["name"][0])) == 1)).mean() > 0.99


def test_a_dataset_grows_is_repaired_and_can_be_read_back(tmp_path):
    source = with_masks(tmp_path / "s", range(6))
    put(source / "masks/0.png", Image.fromarray(np.uint8([0, 1, 255])[regions(0)]))
    put(source / "classes.txt", "\n".join(NAMES))
    first = build(source, tmp_path / "out", **QUICK)
    assert not {"mask", "mask_path"} & set(first.index.column_names)
    flip_a_byte(shard := tmp_path / first.file(first.shards()[0]))
    shardline.verify(first.path, repair=True, workers=1)
    assert masks(first)["0"] == named(regions(0), ["soil", "crop", ""])

    put(source / "masks/1.png", Image.fromarray(np.roll(regions(1), 1, 0)))
    second = build(with_masks(source, [6]), tmp_path / "out", **QUICK)
    changes = shardline.diff(first.path, second.path)["changes"]
    assert {k: v["some"] for k, v in changes.items() if v["examples"]} == {
        "added": ["images/6.png"],
        "relabelled": ["images/1.png"],
    }
    flip_a_byte(shard)
    with pytest.raises(CheckError, match=r"images/1\.png has changed"):
        shardline.verify(first.path, repair=True, workers=1)

    convert(second, str(tmp_path / "converted"), "masks")
    for i, again in enumerate([second.path, tmp_path / "converted"]):
        copy = build(again, tmp_path / f"again{i}", **QUICK)
        assert (copy.classes, masks(copy)) == (NAMES, masks(second))


def test_python_items_can_have_masks(tmp_path):
    code = "import numpy as np\nitems = [(np.eye(8) / n, np.eye(8, dtype=int) * n - 1) for n in (2, 3)]"
    dataset = build(f"{put(tmp_path / 's/items.py', code)}:items", tmp_path / "out", **QUICK)
    expected = [np.where(np.eye(8), name, "").tolist() for name in "12"]
    assert sorted(masks_of_rows(dataset)) == expected
    white = put(tmp_path / "white/items.py", code.replace("* n - 1", "* 255"))
    with pytest.raises(InputError, match="If 255 is the foreground"):
        build(f"{white}:items", tmp_path / "other", **QUICK)


def masks_of_rows(dataset):
    for row in dataset.with_labels(dataset.index).to_pylist():
        yield named(stored.decoded(row["mask"]), dataset.classes)
