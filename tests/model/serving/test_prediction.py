import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import cli, encoded, put

from shardline import tasks
from shardline.config.spec import Spec
from shardline.model.serving import card as cards
from shardline.model.serving import export, prediction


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
    results = prediction.predict_images(model, [str(tmp_path / "in")], str(tmp_path / "drawn"))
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


@pytest.mark.parametrize("int8", [False, True])
def test_exports_score_like_the_original(model, wide, tmp_path, int8):
    results = export.export(model, None, str(tmp_path), Spec(), int8)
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
