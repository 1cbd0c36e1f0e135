import numpy as np
import pytest
from model_support import train
from PIL import Image
from support import build, photo, put


@pytest.fixture(scope="session")
def model(dots, tmp_path_factory):
    return train(dots, tmp_path_factory.mktemp("model"), epochs=10, tensorboard=True, profile=True)


@pytest.fixture(scope="session")
def wide():
    """128×96, with a blue square centred at x=90, y=42."""
    image = Image.new("RGB", (128, 96))
    image.paste((0, 0, 255), (80, 32, 100, 52))
    return image


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Bars that lie or stand, with one standing bar filed as lying."""
    folder, random = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    for i in range(200):
        pixels = random.integers(0, 60, (32, 32), np.uint8)
        pixels[(at := random.integers(8, 20)) : at + 4] = 255
        label = "lying" if i == 1 else ("lying", "<b>standing")[i % 2]
        put(folder / f"source/{label}/{i}.png", Image.fromarray(pixels.T if i % 2 else pixels))
    return build(folder / "source", folder / "out")


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for i in range(30):
        put(folder / f"source/{'ab'[i % 2]}/{i}.png", photo(i, (16, 16)))
    return build(folder / "source", folder / "out")
