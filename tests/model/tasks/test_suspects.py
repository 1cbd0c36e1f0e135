import numpy as np
import pyarrow as pa
import pytest

from shardline.fileformats.corrections import Change
from shardline.model import tasks
from shardline.model.tasks.classification import probe
from shardline.model.tasks.objects.outcome import ObjectOutcome
from shardline.model.tasks.task import ModelTask

A, B, MOVED = [0.1, 0.1, 0.3, 0.3], [0.5, 0.5, 0.9, 0.9], [0.17, 0.17, 0.37, 0.37]
IN_PIXELS = (20, 10, 60, 30)


@pytest.fixture(scope="module")
def outcome():
    """The model finds a cat at A and a dog at B. The first five images are labelled otherwise."""
    boxes, classes = (
        np.tile(np.float32([A, B, A]), (30, 1, 1)),
        np.tile(np.int32([0, 1, -1]), (30, 1)),
    )
    scores = np.tile(np.float32([0.9, 0.8, 0.05]), (30, 1))
    found = {"boxes": boxes.copy(), "classes": np.abs(classes), "scores": scores}
    crowd = np.zeros((30, 3), bool)
    classes[0, 0], boxes[1, 0], classes[2, 0] = -1, MOVED, 1
    classes[3, 2], boxes[3, 2] = 0, [0.1, 0.6, 0.3, 0.8]
    crowd[4, 0], boxes[4, 0] = True, [0, 0, 0.5, 0.5]
    truth = {
        "boxes": boxes,
        "classes": classes,
        "crowd": crowd,
        "size": np.tile(np.float32([100, 200]), (30, 1)),
    }
    return ObjectOutcome(
        pa.table({"identity": list(map(str, range(30)))}), ["cat", "dog"], 2, truth, found
    )


def test_each_fault_of_a_box_is_named_with_its_correction(outcome):
    suspects = tasks.named("objects").suspects(outcome)
    assert [one[1:5] for one in suspects[:4]] == [
        ("missing box", None, "cat", [Change("add", "cat", IN_PIXELS)]),
        (
            "misplaced box",
            "cat",
            "cat",
            [Change("remove", "cat", (34, 17, 74, 37)), Change("add", "cat", IN_PIXELS)],
        ),
        ("wrong class", "dog", "cat", [Change("label", "cat", IN_PIXELS)]),
        ("box around nothing", "cat", None, [Change("remove", "cat", (120, 10, 160, 30))]),
    ]
    assert max(one.score for one in suspects[4:]) < 0.2


def test_a_task_with_no_way_of_its_own_goes_by_its_errors(outcome):
    suspects = ModelTask.suspects(tasks.named("objects"), outcome)
    assert [i for i, one in enumerate(suspects) if one.problem] == [0, 1, 2]
    assert not any(one.changes for one in suspects)


def test_the_probe_never_learns_from_the_fold_that_it_predicts():
    random = np.random.default_rng(0)
    identity = np.arange(300) // 5
    labels = random.integers(0, 3, 60)[identity]
    looks = np.float32(random.normal(size=(60, 80))[identity] + random.normal(size=(300, 80)) / 10)
    telling = np.float32(np.eye(3)[labels] + random.normal(size=(300, 3)) / 5)

    def accuracy(parts, fold_of):
        return (probe.out_of_fold(parts, labels, 3, fold_of).argmax(axis=1) == labels).mean()

    assert accuracy([looks], identity % 5) < 0.55
    assert accuracy([looks], np.arange(300) % 5) > 0.95
    assert accuracy([telling], identity % 5) > 0.95
