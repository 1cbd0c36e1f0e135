"""Small generated sources, and ways to run and inspect the product."""

import contextlib
import csv
import io
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import shardline

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("shardline"))
WHOLE = {"train": 1}


def build(source, out, **settings):
    return shardline.build(source, out, **({"workers": 1} | settings))


def cli(*arguments, status=0, **options):
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def start(*arguments, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([COMMAND, *map(str, arguments)], **(quiet | options))


def photo(seed, size=(96, 72)):
    """A smooth picture that is like no other seed's."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def scene(seed, size=(320, 240)):
    """A picture with detail of every size, as a real photo has."""
    random, pixels = np.random.default_rng(seed), np.full((size[1], size[0], 3), 128.0)
    for step in (step for step in (48, 24, 12, 6, 3) if step < min(size)):
        noise = random.normal(0, 20, (size[1] // step, size[0] // step)).astype(np.float32)
        layer = np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC))
        pixels += layer[..., None] * random.uniform(0.6, 1.4, 3)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def encoded(image, kind="jpeg", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def video(path, pictures, rate=10, turn=0, mirror=False):
    """An H.264 file, to be shown turned anticlockwise by `turn` degrees and then mirrored."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"crf": "5"})
        stream.width, stream.height = pictures[0].size
        if turn or mirror:
            stream.set_display_rotation(turn, hflip=mirror)
        for picture in [*pictures, None]:
            container.mux(stream.encode(picture and av.VideoFrame.from_image(picture)))
    return path


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def class_folders(root, seeds=range(40), classes=("cat", "dog"), size=(96, 72)):
    for seed in seeds:
        put(root / classes[seed % len(classes)] / f"{seed}.jpg", photo(seed, size))
    return root


def voc_xml(boxes, filename="", size=(96, 72)):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for name, a, b, c, d in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{filename}</filename>{sides}{objects}</annotation>"


def box_of(seed):
    return ("cat", "dog")[seed % 2], 5 + seed % 20, 8, 40 + seed % 30, 50 + seed % 9


def voc(root, seeds=range(20)):
    for seed in seeds:
        put(root / "JPEGImages" / f"{seed}.jpg", photo(seed))
        put(root / "Annotations" / f"{seed}.xml", voc_xml([box_of(seed)], f"{seed}.jpg"))
    return root


def boxes(dataset):
    """For each file's stem, its (class, xmin, ymin, xmax, ymax) in stored pixels."""
    names = dataset.manifest.classes
    return {
        Path(row["name"]).stem: sorted(
            (
                names[label],
                *(box[[1, 0, 3, 2]] * ([row["width"], row["height"]] * 2)).round(2).tolist(),
            )
            for label, box in zip(row["classes"], np.reshape(row["boxes"], (-1, 4)), strict=True)
        )
        for row in dataset.index.to_pylist()
    }


def labels(dataset):
    return {
        row["name"]: dataset.manifest.classes[row["label"]] for row in dataset.index.to_pylist()
    }


def splits(dataset):
    return dict(zip(*dataset.index.select(["name", "split"]).to_pydict().values(), strict=True))


def findings(dataset):
    with open(f"{dataset.path}/rejects.csv", newline="") as stream:
        return list(csv.DictReader(stream))


def faults(dataset):
    return {(row["file"], row["action"], row["fault"]) for row in findings(dataset)}


def checksums(dataset):
    return {shard.name: shard.checksum for shard in dataset.shards()}


def contents(dataset):
    return {path.name: path.read_bytes() for path in Path(dataset.path).iterdir()}


def flip_a_byte(path, place=2000):
    with open(path, "r+b") as stream:
        stream.seek(place)
        byte = stream.read(1)
        stream.seek(place)
        stream.write(bytes([byte[0] ^ 1]))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def wait_for(condition, seconds=180, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def all_gone(processes):
    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return wait_for(lambda: not any(map(lives, processes)), 30)


def environment(**more):
    return os.environ | {name: str(value) for name, value in more.items()}


@contextlib.contextmanager
def running(*command, port=None, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), **(quiet | options))
    try:
        wait_for(lambda: port is None or listens(port))
        yield process
    finally:
        for child in family(process) if process.poll() is None else ():
            child.kill()
        process.kill()
        process.wait()
