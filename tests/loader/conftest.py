import numpy as np
import pytest
from PIL import Image
from support import WHOLE, build, put, voc_xml


@pytest.fixture(scope="session")
def mixed_sizes(tmp_path_factory):
    """White boxes on grey images of many shapes."""
    folder, random = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    for i in range(24):
        size = tuple(random.integers(60, 700, 2).tolist())
        box = [
            round(side * share)
            for side, share in zip(
                size * 2, random.uniform([0.2, 0.2, 0.6, 0.6], [0.4, 0.4, 0.8, 0.8]), strict=True
            )
        ]
        image = Image.new("RGB", size, (60, 40, 20))
        image.paste("white", box)
        put(folder / f"source/{i}.{('jpg', 'png')[i % 2]}", image)
        put(folder / f"source/{i}.xml", voc_xml([("box", *box)], size=size))
    return build(folder / "source", folder / "out", split=WHOLE)
