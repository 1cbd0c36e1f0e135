import keras
import numpy as np
import pytest
from support import put

from shardline.model.networks import backbones
from shardline.model.serving.card import Design


@pytest.mark.parametrize("last", ["sigmoid", "softmax"])
def test_a_users_chances_are_turned_back_into_logits(tmp_path, last):
    code = f"import keras\ndef net():\n    return keras.Sequential([keras.layers.Activation({last!r})])"
    design = Design(task="multilabel", head="tags", classes=["a", "b", "c"])
    logits, reference = np.float32([[-3, 0.5, 2]]), f"{put(tmp_path / 'net.py', code)}:net"
    found, is_whole = backbones.users_network(reference, design, logits, needs_map=False)
    chances = getattr(keras.ops, last)
    assert is_whole
    np.testing.assert_allclose(chances(found), chances(logits), rtol=1e-4)
