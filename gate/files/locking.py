"""Serialize processes on one machine with a file lock."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def acquire_file_lock(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Lock `path`, calling `on_wait` before blocking. The OS unlocks it if the process dies. May raise OSError."""
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
