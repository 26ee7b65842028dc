"""Whatever stops a save, the old model is whole, and drafts do not pile up."""

import errno
import os
import resource
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import model_named

import streamrk
from streamrk.model import document

OLD, NEW = "stack", "phones-en"

# Each child is killed at one more line of the save, until one gets through.
KILLED_AT_EACH_LINE = """
import itertools, os, signal, sys
from pathlib import Path
from streamrk.model import document

def trace(frame, event, argument):
    if frame.f_code.co_filename == document.__file__:
        if next(lines) == last:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

path = Path(sys.argv[1])
for last in itertools.count():
    lines = itertools.count()
    path.write_bytes(b"old")
    if not os.fork():
        sys.settrace(trace)
        document.write_atomically(path, b"new" * 100_000)
        os._exit(0)
    status = os.wait()[1]
    print({b"old": "old", b"new" * 100_000: "new"}.get(path.read_bytes()), len(os.listdir(path.parent)))
    if not os.WIFSIGNALED(status):
        break
"""


@pytest.fixture
def path(tmp_path):
    model_named(OLD).save(tmp_path / "plant.msgpack")
    return tmp_path / "plant.msgpack"


def holds(path):
    (name,) = [name for name in (OLD, NEW) if model_named(name).checksum == streamrk.load(path).checksum]
    assert list(path.parent.iterdir()) == [path]
    return name


def test_a_disk_that_fills_part_way(path):
    model, limits = model_named(NEW), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # so the write fails, as on a full disk
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large.*plant.msgpack"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert holds(path) == OLD


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_late_fault_or_ctrl_c(path, call, fault, monkeypatch):
    def fail(*_):
        raise fault

    monkeypatch.setattr(os, call, fail)
    with pytest.raises(type(fault)):
        model_named(NEW).save(path)
    assert holds(path) == OLD


def test_a_kill_at_any_line(path):
    output = subprocess.check_output([sys.executable, "-c", KILLED_AT_EACH_LINE, path], text=True)
    contents, files = zip(*map(str.split, output.splitlines()), strict=True)
    assert set(contents) == {"old", "new"} and contents[-1] == "new" and len(contents) > 40
    assert set(files) == {"1", "2"} and files[-1] == "1"


def test_saves_at_the_same_time_all_succeed(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: model_named(name).save(path), [OLD, NEW] * 10))
    assert holds(path) in (OLD, NEW)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_file_keeps_its_access_and_its_draft_is_private(path, mode, monkeypatch):
    drafts, copy = [], document._copy_access
    monkeypatch.setattr(
        document, "_copy_access", lambda old, new: drafts.append(os.fstat(new)) or copy(old, new)
    )
    if os.geteuid() == 0:
        os.chown(path, 12345, 12345)
    path.chmod(mode)
    before = path.stat()
    model_named(NEW).save(path)
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert [stat.S_IMODE(draft.st_mode) for draft in drafts] == [0o600] and holds(path) == NEW


def test_a_new_file_is_made_like_any_other_whatever_its_name(tmp_path):
    (tmp_path / "other").touch()
    for name in "m" * 255, "[a]*é\n.msgpack":
        model_named(OLD).save(tmp_path / name)
        assert (tmp_path / name).stat().st_mode == (tmp_path / "other").stat().st_mode


def test_a_write_protected_file_is_not_replaced(path):
    path.chmod(0o444)
    path.parent.chmod(0o777)
    model, user, folder = model_named(NEW), os.geteuid(), os.open(".", os.O_RDONLY)
    os.chdir(path.parent)
    os.seteuid(user or 12345)  # root may write anything
    try:
        with pytest.raises(PermissionError, match="'plant.msgpack'"):
            model.save("plant.msgpack")
    finally:
        os.seteuid(user)
        os.chdir(folder)
    assert holds(path) == OLD


def test_a_link_stays_a_link(path, tmp_path_factory):
    (link := tmp_path_factory.mktemp("links") / "current").symlink_to(path)
    model_named(NEW).save(link)
    assert link.is_symlink() and holds(path) == NEW
    path.unlink()
    model_named(OLD).save(link)
    assert link.is_symlink() and holds(path) == OLD


def test_a_folder_a_missing_folder_and_a_loop_of_links_are_named(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for path, cause in (tmp_path, "directory"), (tmp_path / "a/b", "No such"), (tmp_path / "loop", "links"):
        with pytest.raises(OSError, match=f"{cause}.*{path.name}'"):
            model_named(OLD).save(path)
    assert list(tmp_path.iterdir()) == [tmp_path / "loop"]
