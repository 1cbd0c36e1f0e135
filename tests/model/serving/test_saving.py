import shutil

import numpy as np
import pytest
import tensorflow as tf
from model_support import STORED, assert_answers_as_predict, train
from support import cli, flip_a_byte, put

import shardline
from shardline.errors import InputError
from shardline.loader import pixels
from shardline.model.serving import card as cards
from shardline.model.serving import mending, saving

AUGMENTING = """
import keras
from keras import layers

def network(shape):
    return keras.Sequential([keras.Input(shape), layers.Resizing(8, 8), layers.RandomFlip(), layers.Conv2D(4, 3),
                             layers.BatchNormalization(), layers.Flatten(), layers.Dropout(0.5)])
"""


@pytest.mark.parametrize("network", ["convnet", "net.py:network", "tutorial", "stored"])
def test_every_way_to_call_a_model_gives_predicts_answers(network, pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(put(tmp_path / "net.py", AUGMENTING).parent)
    settings = (
        {"from_model": str(STORED / "model.keras")} if network == "stored" else {"network": network}
    )
    dataset = shardline.open(STORED / "dataset") if network in ("tutorial", "stored") else pictures
    file = train(dataset, tmp_path / "model", epochs=1, **settings)
    assert_answers_as_predict(file, tmp_path, (53, 38))
    assert not mending.mend(file)


@pytest.mark.parametrize("sides", [(24, 32), (23, 32), (5, 8), (301, 97), (1, 1), (480, 640)])
def test_the_built_in_letterbox_is_the_loaders(sides):
    image = tf.constant(np.random.default_rng(0).integers(0, 256, (*sides, 3), np.uint8))
    built_in = saving._letterbox(image[None], *tf.constant(sides, tf.float32), (24, 32))
    assert np.abs(np.int32(built_in[0]) - np.int32(pixels.letterbox(image, (24, 32)))).max() <= 1


def test_mend_keeps_the_weights_card_and_fingerprints_of_stored_models(tmp_path):
    def kept(file):
        weights = saving.load_core(file).get_weights()
        return cards.read_card(file).model_dump(), cards.read_fingerprints(file), weights

    stored = STORED / "model.keras"
    places = ("0001-a/model", "0002-b/model/fold0", "0002-b/model/fold1")
    files = [put(tmp_path / f"runs/{place}/model.keras", stored.read_bytes()) for place in places]
    (tmp_path / "model").symlink_to("runs/0001-a/model")
    flip_a_byte(files[2])
    with pytest.raises(InputError, match="fold1/model.keras is damaged"):
        mending.mend_all(tmp_path)
    shutil.copyfile(stored, files[2])
    files[0].chmod(0o600)
    assert cli("mend", tmp_path).stdout.count(": mended") == 3
    mended = files[0].read_bytes()
    assert mending.mend_all(files[0]) == {str(files[0]): False}
    assert list(mending.mend_all(files[1].parent.parent).values()) == [False, False]
    assert (files[0].read_bytes(), files[0].stat().st_mode & 0o777) == (mended, 0o600)
    np.testing.assert_equal(kept(str(files[0])), kept(str(stored)))
    assert_answers_as_predict(files[0], tmp_path, (53, 38))
