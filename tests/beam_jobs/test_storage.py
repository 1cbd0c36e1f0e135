"""One contract for a disk, S3 and Google Cloud Storage, and the lock in a bucket."""

import os
import signal
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pyarrow as pa
import pytest
import servers
from pyarrow import parquet
from support import running, wait_for

from shardline.errors import CheckError, InputError
from shardline.runtime import leases, ownership, storage
from shardline.runtime.storage import clients


def test_every_kind_of_storage_keeps_one_contract(place):
    assert (storage.names(place), storage.walk(place), storage.stat(place)) == ([], [], None)
    storage.remove(f"{place}/missing")
    with pytest.raises(FileNotFoundError):
        storage.read(f"{place}/missing")
    for name in ("a/b/é 1.txt", "a/empty", "ab"):
        storage.write(f"{place}/{name}", b"" if name == "a/empty" else b"0123456789")
    assert (storage.names(place), storage.names(f"{place}/a")) == (["a", "ab"], ["b", "empty"])
    assert [(file.path[len(place) :], file.size) for file in storage.walk(f"{place}/a")] == [
        ("/a/b/é 1.txt", 10),
        ("/a/empty", 0),
    ]
    assert (storage.stat(f"{place}/a"), storage.read(f"{place}/a/empty")) == (None, b"")
    assert storage.read(f"{place}/ab", 3, 4) == b"3456"
    assert [storage.read(f"{place}/ab", start, 4) for start in (8, 10, 12)] == [b"89", b"", b""]

    with pytest.raises(KeyboardInterrupt), storage.create(f"{place}/ab") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    storage.share(f"{place}/ab", f"{place}/c/shared")
    storage.remove(f"{place}/a")
    assert storage.names(place) == ["ab", "c"]
    assert storage.read(f"{place}/c/shared") == b"0123456789"


def test_a_file_that_is_being_replaced_reads_as_one_version_or_the_other(place):
    storage.write(path := f"{place}/current", b"old")

    def replace():
        for content in (b"new", b"old") * 25:
            storage.write(path, content)
            time.sleep(0.01)

    with ThreadPoolExecutor(1) as thread:
        replacing = thread.submit(replace)
        while not replacing.done():
            assert storage.read(path) in (b"old", b"new")
        replacing.result()


def test_formats_that_are_read_from_their_end_open_everywhere(place):
    with storage.create(f"{place}/a.zip") as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("card", "whole")
    with storage.reader(f"{place}/a.zip") as stream, zipfile.ZipFile(stream) as archive:
        assert archive.read("card") == b"whole"
    storage.write(f"{place}/short.zip", b"PK")
    with storage.reader(f"{place}/short.zip") as stream, pytest.raises(zipfile.BadZipFile):
        zipfile.ZipFile(stream)
    with storage.create(f"{place}/a.parquet") as stream:
        parquet.write_table(table := pa.table({"n": [1, 2]}), stream)
    assert parquet.read_table(storage.arrow_reader(f"{place}/a.parquet")) == table


@pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
def test_an_upload_interrupted_twice_leaves_no_truncated_object(place, monkeypatch):
    def interrupted_halfway(source, target, size):
        target.write(source.read(3))
        for _ in range(2):
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.2)
        target.write(source.read())

    monkeypatch.setattr(storage.buckets.shutil, "copyfileobj", interrupted_halfway)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        storage.write(f"{place}/checkpoint", b"0123456789" * 10_000)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # On a busy machine, the second can come late.
    assert wait_for(lambda: storage.stat(f"{place}/checkpoint")).size == 100_000
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
def test_a_process_killed_in_mid_upload_leaves_the_old_object(place):
    storage.write(path := f"{place}/checkpoint", b"the only one")
    script = f"from shardline.runtime import storage; storage.write({path!r}, bytes(500_000))"
    with (
        servers.stalling("checkpoint") as (env, stalled),
        running(sys.executable, "-c", script, env=env),
    ):
        assert stalled.wait(30)
    time.sleep(0.5)
    assert storage.read(path) == b"the only one"


@pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
def test_a_dead_holders_lock_is_taken_over(place, monkeypatch, caplog):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 2)
    caplog.set_level("INFO", "shardline")
    storage.write(f"{place}/lock/0-killed", b"")
    with ownership.locked(f"{place}/lock", "Busy"):
        assert "0-killed" not in storage.names(f"{place}/lock")
    assert caplog.messages == [
        "Busy; waiting for it. If it was killed, that takes up to 2 seconds."
    ]
    assert storage.walk(place) == []


@pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
def test_a_holder_that_slept_goes_on_only_if_nobody_took_its_lock(place, monkeypatch):
    def sleep_for(seconds):
        monkeypatch.setattr(leases, "time", SimpleNamespace(time=lambda: time.time() + seconds))

    with ownership.locked(f"{place}/lock", "Busy"):
        sleep_for(100)
        storage.write(f"{place}/manifest", b"ours")
        storage.buckets.delete(storage.walk(f"{place}/lock")[0].path)  # As the next holder does.
        sleep_for(200)
        for change in (
            lambda: storage.write(f"{place}/manifest", b"stale"),
            lambda: storage.share(f"{place}/manifest", f"{place}/copy"),
            lambda: storage.remove(place),
        ):
            with pytest.raises(CheckError, match="took over"):
                change()
    assert [storage.read(file.path) for file in storage.walk(place)] == [b"ours"]
    storage.remove(place)


def test_a_workers_own_servers_win_over_the_drivers_and_neither_holds_a_secret(monkeypatch):
    for name in ("AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(clients, "_drivers_servers", clients.Servers("http://127.0.0.1:1", "north"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:2")
    assert clients.servers()[:2] == ("http://127.0.0.1:2", "north")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://me:hunter2@127.0.0.1:2")
    with pytest.raises(InputError, match="holds credentials") as refusal:
        clients.servers()
    assert "hunter2" not in str(refusal.value)
