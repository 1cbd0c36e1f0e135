import os

import psutil

from shardline.model import subprocess


def children():
    return {one.pid for one in psutil.Process().children() if subprocess.__name__ in one.cmdline()}


def test_a_child_that_was_started_early_does_the_work_and_none_outlives_the_block():
    with subprocess.started_early(2):
        early = children()
        used = subprocess.call(os.getpid)
        assert len(early) == 2 and children() == early - {used} and used in early
    assert not children()
