"""Other ways to find copies. Each gives how alike every two images are; a threshold does the rest.

They need `pip install imagehash timm transformers`, which brings PyTorch, and download weights.
`python -m bench.copies.peers FOLDER` searches its JPEGs with ResNet-18, on all cores.
"""

import io
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

Likeness = Callable[[list[bytes]], np.ndarray]
_SIDE, _BATCH = 224, 16
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def _opened(content: bytes, side: int) -> Image.Image:
    image = Image.open(io.BytesIO(content))
    image.draft(None, (side, side))
    return image


def perceptual_hash(files: list[bytes]) -> np.ndarray:
    import imagehash

    bits = np.array([imagehash.phash(_opened(one, 64)).hash.ravel() for one in files])
    return (2.0 * bits - 1) @ (2.0 * bits - 1).T


def _cosines(embed: Callable[[torch.Tensor], torch.Tensor]) -> Likeness:
    def pixels(content: bytes) -> np.ndarray:
        # The whole image, as the usual central crop would lose what tiles share.
        image = _opened(content, _SIDE).convert("RGB").resize((_SIDE, _SIDE))
        return ((np.asarray(image, np.float32) / 255 - _MEAN) / _DEVIATION).transpose(2, 0, 1)

    @torch.inference_mode()
    def likeness(files: list[bytes]) -> np.ndarray:
        batches = (files[at : at + _BATCH] for at in range(0, len(files), _BATCH))
        vectors = [embed(torch.from_numpy(np.stack(list(map(pixels, b))))) for b in batches]
        units = torch.nn.functional.normalize(torch.cat(vectors)).numpy()
        return units @ units.T

    return likeness


def _resnet() -> Likeness:
    return _cosines(timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval())


def load() -> dict[str, Likeness]:
    import transformers

    torch.set_num_threads(1)
    dino = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    return {
        "Perceptual hash": perceptual_hash,
        "ResNet-18": _resnet(),
        "DINOv2-small": _cosines(lambda batch: dino(batch).pooler_output),
    }


if __name__ == "__main__":
    alike = _resnet()([file.read_bytes() for file in sorted(Path(sys.argv[1]).rglob("*.jpg"))])
    print(np.count_nonzero(np.triu(alike > 0.99, 1)), "pairs")
