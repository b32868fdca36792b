"""Writes output files: all of them whole, or none."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from ..diagnostics import file_error
from .file_claims import claim_output, claiming_files


@dataclass(frozen=True)
class OutputFile:
    path: str
    write: Callable[[BinaryIO], object]

    @staticmethod
    def of_text(path: str, text: str) -> OutputFile:
        return OutputFile(path, lambda stream: stream.write(text.encode()))


def check_writable(path: str) -> None:
    """Raises `CompileError` now for what would fail after a long run."""
    with _writing(path):
        given = Path(path)
        if given.is_dir() or path.endswith(os.sep):
            raise _os_error(errno.EISDIR)
        folder = Path(os.path.realpath(path)).parent
        if not given.exists() and not folder.is_dir():
            raise _os_error(errno.ENOENT)
        if not os.access(given if given.exists() else folder, os.W_OK):
            raise _os_error(errno.EACCES)


def write_files(files: Sequence[OutputFile]) -> None:
    """Fills a draft beside each file, and renames the drafts once all of them are complete."""
    with claiming_files():
        for file in files:
            claim_output(file.path)
            check_writable(file.path)
    devices = [file for file in files if _is_device(file.path)]
    drafts: dict[Path, str] = {}
    try:
        for file in (file for file in files if file not in devices):
            target = Path(os.path.realpath(file.path))
            draft = target.with_name(f".tilec-{os.urandom(8).hex()}")
            drafts[draft] = file.path
            with _writing(file.path), draft.open("xb") as stream:
                file.write(stream)
                if target.exists():
                    shutil.copymode(target, draft)
        for file in devices:
            contents = BytesIO()
            file.write(contents)
            with _writing(file.path), open(file.path, "ab") as stream:
                stream.write(contents.getbuffer())
        with _interrupts_deferred():
            for draft, path in drafts.items():
                with _writing(path):
                    draft.replace(os.path.realpath(path))
    finally:
        with _interrupts_deferred():
            for draft in drafts:
                with suppress(OSError):
                    draft.unlink()


@contextmanager
def locked(path: str) -> Generator[None]:
    """Keeps other writers that lock the file out, from reading it until it is replaced."""
    from filelock import SoftFileLock  # only when needed, to keep start-up short

    check_writable(path)
    target = Path(os.path.realpath(path))
    lock = SoftFileLock(target.with_name(f".{target.name}.lock"), timeout=60)
    with _writing(path), nullcontext() if _is_device(path) else lock:
        yield


@contextmanager
def _interrupts_deferred() -> Generator[None]:
    """A Ctrl-C between two renames would leave one file new and the other old."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            signal.raise_signal(signal.SIGINT)


def _is_device(path: str) -> bool:
    """Whether a rename would replace the thing itself, as with /dev/stdout or a named pipe."""
    given = Path(path)
    return given.exists() and (not given.is_file() or path in ("/dev/stdout", "/dev/stderr"))


def _os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


@contextmanager
def _writing(path: str) -> Generator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise file_error("write", path, error) from None
