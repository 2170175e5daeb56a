# SPDX-License-Identifier: GPL-2.0
"""Where things are kept, and how concurrent users of one cache keep out of each other's way."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .report import Failure, say

CHECKOUT = Path(__file__).resolve().parents[2]
OUTPUT = CHECKOUT / "build"
LOGS = OUTPUT / "logs"
CACHE = Path(
    os.environ.get("NVMEOF_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nvmeof"
).resolve()


def key(*inputs: str) -> str:
    return hashlib.sha256("\0".join(inputs).encode(errors="surrogateescape")).hexdigest()[:12]


def directory(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Failure(f"cannot create {path}: {error.strerror}") from error
    return path


def beside(entry: Path, suffix: str) -> Path:
    return directory(entry.parent) / f"{entry.name}.{suffix}"


class Stamp:
    """Records that a step ran to its end, and with what inputs. Without it the step runs again."""

    def __init__(self, entry: Path, step: str = "done") -> None:
        self.path = beside(entry, step)
        self.entry = entry

    def read(self) -> str | None:
        try:
            return self.path.read_text() if self.entry.exists() else None
        except FileNotFoundError:
            return None

    def write(self, value: str) -> None:
        draft = beside(self.path, "new")
        draft.write_text(value)
        draft.replace(self.path)

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)


@contextmanager
def locked(entry: Path) -> Iterator[None]:
    with beside(entry, "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another build of {entry}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def scratch() -> Iterator[Path]:
    """A private directory in the cache, locked for as long as its owner wants it.

    Those left by a killed process are found by their free locks, and removed.
    """
    parent = directory(CACHE / "scratch")
    with beside(parent, "lock").open("w") as sweeping:
        fcntl.flock(sweeping, fcntl.LOCK_EX)
        for other in parent.iterdir():
            _remove_if_abandoned(other)
        path = Path(tempfile.mkdtemp(dir=parent))
        owner = os.open(path, os.O_RDONLY)
        fcntl.flock(owner, fcntl.LOCK_EX)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)
        os.close(owner)


def _remove_if_abandoned(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(path, ignore_errors=True)
    except BlockingIOError:
        pass
    finally:
        os.close(descriptor)
