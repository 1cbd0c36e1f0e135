import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from model_support import predict, train
from PIL import Image
from support import build, cli, encoded, photo, put, video

import shardline
from shardline import tasks
from shardline.beam_jobs.sources.tables.features import rows_to_predict
from shardline.config.spec import Spec
from shardline.errors import InputError
from shardline.loader import pixels
from shardline.model.serving import card as cards
from shardline.model.serving import export, onnx_file, pictures, prediction


def test_stock_keras_loads_it_with_its_preprocessing_and_names(model, wide, tmp_path):
    np.save(tmp_path / "image.npy", np.asarray(wide)[None])
    script = (
        "import sys; sys.modules['shardline'] = None\n"
        "import json, keras, numpy\n"
        f"found = keras.saving.load_model({model!r})(numpy.load('image.npy'))\n"
        "print(json.dumps([[n.decode() for n in found['names'].numpy()[0]], found['boxes'].numpy()[0, 0].tolist()]))"
    )
    output = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    names, box = json.loads(output.stdout or output.stderr)
    assert [name for name in names if name] == ["blue"]
    assert box == pytest.approx([32, 80, 52, 100], abs=3)


def test_predictions_are_in_original_upright_pixels(model, wide, tmp_path, monkeypatch):
    (exif := Image.Exif())[0x0112] = 6
    put(tmp_path / "in/a.png", wide)
    put(
        tmp_path / "in/b.jpg",
        encoded(wide.transpose(Image.Transpose.ROTATE_90), exif=exif, quality=98),
    )
    put(tmp_path / "in/c.jpg", b"not an image")
    results = predict(model, [tmp_path / "in"], draw=str(tmp_path / "drawn"))
    for result in results[:2]:
        (found,) = result["objects"]
        assert (result["width"], found["class"]) == (128, "blue")
        assert (found["x"], found["y"]) == pytest.approx((90, 42), abs=2.5)
    assert sorted(path.name for path in (tmp_path / "drawn").iterdir()) == [
        "a.predicted.png",
        "b.predicted.png",
    ]

    failed = cli("predict", model, tmp_path / "in", "--format", "csv", status=1)
    assert [row["class"] for row in csv.DictReader(failed.stdout.splitlines())] == ["blue", "blue"]
    assert "c.jpg: not a JPEG" in failed.stderr
    as_coco = tasks.named("objects").prediction_converters["coco"]
    coco = json.loads(as_coco(results[:2], cards.read_card(model).design.classes))
    assert coco["annotations"][1]["bbox"] == pytest.approx([80, 32, 20, 20], abs=4)


def test_arrays_images_and_frames_get_the_answer_of_the_file(model, wide, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    sideways = wide.transpose(Image.Transpose.ROTATE_90)
    opened = Image.open(put(tmp_path / "turned.png", encoded(sideways, "png", exif=exif)))
    array = np.asarray(wide)
    put(tmp_path / "in/x/a.png", wide), put(tmp_path / "in/y/a.png", wide)
    video(tmp_path / "in/y/clip.mp4", [sideways] * 12, turn=-90)
    put(tmp_path / "in/y/empty.mp4", b"")
    given = [wide, opened, array, array / 255, np.stack([array] * 2), tmp_path / "in"]
    *results, failed = predict(model, given, draw=str(tmp_path / "drawn"))
    assert [one["input"] for one in results[:6]] == list(range(6))
    assert all(one["objects"] == results[6]["objects"] != [] for one in results[:8])
    assert [(one["frame"], one["seconds"]) for one in results[8:]] == [(0, 0), (5, 0.5), (10, 1)]
    assert results[-1]["objects"][0]["x"] == pytest.approx(90, abs=2.5)
    assert "not a video" in failed["error"]
    assert opened.size == sideways.size
    for stem in ("0", "x/a", "y/a", "y/clip/000005"):
        assert Image.open(tmp_path / f"drawn/{stem}.predicted.png").size == wide.size
    assert predict(model, [wide], min_confidence=1)[0]["objects"] == []
    assert len(predict(model, [wide], min_confidence=0)[0]["objects"]) > 1


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 9, 9)), "channels first"),
        (np.full((9, 9), 7.0), "outside 0 to 1"),
        (5, "shape"),
    ],
)
def test_an_array_that_is_no_image_is_refused(array, cause):
    with pytest.raises(InputError, match=cause):
        pictures.listed([array])


def test_drawings_never_land_in_a_source(model, wide, tmp_path):
    folders = [put(tmp_path / f"{name}/a.png", wide).parent for name in "xy"]
    with pytest.raises(InputError, match="inside the source"):
        shardline.predict(model, folders, draw=tmp_path)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_file_is_prepared_as_the_loader_does_it(model, tmp_path, channels):
    design = (card := cards.read_card(model)).design.model_copy(update={"channels": channels})
    prepare = prediction._Preparer(card.model_copy(update={"design": design}), keep=False)
    for size in [(32, 32), (3, 3), (64, 40), (133, 97), (301, 480)]:
        for kind, mode in [("jpeg", "RGB"), ("jpeg", "L"), ("png", "RGB"), ("png", "L")]:
            content = encoded(photo(1, size).convert(mode), kind)
            found = prepare(*pictures.listed([put(tmp_path / "a", content)]))
            expected, sides = pixels.from_encoded(tf.constant(content), design.size, channels)
            assert found.sides == tuple(sides)
            assert np.abs(np.int32(found.letterbox) - np.int32(expected)).max() <= 1, (size, kind)


def test_rows_in_memory_and_every_export_get_the_answers_of_a_file(tmp_path):
    rows = [[i % 7 + i / 100 if i % 9 else None, ("Red", "grün", "x")[i % 3]] for i in range(120)]
    lines = [
        f"{size or ''},{hue},{'ab'[hue == 'grün' or i % 11 == 0]}"
        for i, (size, hue) in enumerate(rows)
    ]
    table = put(tmp_path / "rows.csv", "\n".join(["size,hue,label", *lines]))
    file = train(build(table, tmp_path / "data"), tmp_path / "model", epochs=3)
    kinds = cards.read_card(file).design.columns
    names, columns = rows_to_predict.of_file(str(table), kinds)
    for given in (rows, {"Hue": [row[1] for row in rows], "size": [row[0] for row in rows]}):
        np.testing.assert_equal(rows_to_predict.in_memory(given, kinds), columns)
    with pytest.raises(InputError, match="2 columns: size, hue"):
        rows_to_predict.in_memory(np.zeros((4, 3)), kinds)
    scores = [one["score"] for one in prediction.predict_rows(file, names, columns)]
    cut = float(np.mean(scores))
    sure = [one["class"] is not None for one in prediction.predict_rows(file, names, columns, cut)]
    assert sure == [score >= cut for score in scores]

    assert len(export.export(file, None, str(tmp_path / "export"), Spec(), False)) == 4
    inputs = {
        "size": np.float32(columns["size"]),
        "hue": np.array([*map(str.encode, columns["hue"])], object),
    }
    found = onnx_file.load(str(tmp_path / "export/model.onnx"))(inputs)
    assert found["probabilities"].max(axis=1) == pytest.approx(scores, abs=1e-5)


@pytest.mark.parametrize("int8", [False, True])
def test_exports_score_like_the_original(model, wide, tmp_path, int8):
    results = export.export(model, None, str(tmp_path), Spec(), int8)
    assert list(results) == ["keras", "saved_model", "litert", "onnx"]
    for result in results.values():
        assert result["position_color_accuracy"] == 1
        assert result["mean_error_px"] == pytest.approx(
            results["keras"]["mean_error_px"], abs=0.15 if int8 else 1e-3
        )
    tensors = tf.lite.Interpreter(str(tmp_path / "model.tflite")).get_tensor_details()
    assert any(tensor["dtype"] == np.int8 for tensor in tensors) == int8

    clear = wide.convert("RGBA")
    files = [encoded(wide.quantize(2), "png", bits=1), encoded(clear, "png")]
    for turn, undo in {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}.items():
        (exif := Image.Exif())[0x0112] = turn
        files.append(encoded(wide.transpose(Image.Transpose(undo)), exif=exif, quality=98))
    served = tf.saved_model.load(str(tmp_path / "saved_model"))
    found = served.signatures["serving_default"](images=tf.constant(files))
    assert set(found["names"].numpy()[:, 0]) == {b"blue"}
    assert np.abs(found["boxes"].numpy()[:, 0] - [32, 80, 52, 100]).max() < 4
