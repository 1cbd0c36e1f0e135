"""Naming the machine's GPUs: those that TensorFlow uses, and those that it cannot."""

import os
import shutil
import subprocess
from collections import Counter

import tensorflow as tf


def in_use() -> str:
    """Such as "2 × Tesla T4", or "the CPU"."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return _counted([gpu.get("device_name", "GPU") for gpu in details]) or "the CPU"


def unusable() -> str | None:
    """What to tell someone whose NVIDIA GPU TensorFlow does not find, unless they hid it."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or tf.config.list_physical_devices("GPU") or not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode or not answer.stdout.strip():
        return None
    return (
        f"This machine has a GPU ({_counted(answer.stdout.splitlines())}) that TensorFlow CANNOT "
        "USE, so training runs on the CPU, many times slower. Install Shardline with its `gpu` "
        "extra, and then run `shardline check-gpu`."
    )


def _counted(names: list[str]) -> str:
    return ", ".join(f"{n} × {name}" if n > 1 else name for name, n in Counter(names).items())
