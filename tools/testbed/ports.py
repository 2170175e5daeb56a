# SPDX-License-Identifier: GPL-2.0
"""The virtio-console ports that carry the command's streams, apart from the kernel's console."""

import fcntl
import os
import secrets
import select
import socket
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

Sink = Callable[[bytes], object]

CHUNK = 65536
STATUS_DIGITS = 3


def new_marker() -> str:
    """Text that init sends, followed by the exit status, when the command has ended.

    End of file cannot say so: a daemon started by the command keeps the stream open.
    """
    return f"\x1e{secrets.token_hex(16)}"


class Output:
    """Passes a stream on up to the marker, and reads the status that follows it."""

    def __init__(self, marker: str, sink: Sink) -> None:
        self.status: int | None = None
        self._marker = marker.encode()
        self._sink = sink
        self._held = b""

    def feed(self, data: bytes) -> None:
        text, marker, rest = (self._held + data).partition(self._marker)
        if marker:
            self._held = marker + rest
            if len(rest) >= STATUS_DIGITS:
                self.status, self._held = int(rest[:STATUS_DIGITS]), b""
        else:
            start = text.rfind(self._marker[:1])
            may_begin_marker = start >= 0 and self._marker.startswith(text[start:])
            text, self._held = (text[:start], text[start:]) if may_begin_marker else (text, b"")
        if text:
            self._sink(text)

    def close(self) -> None:
        if self._held:
            self._sink(self._held)


def descriptor_sink(descriptor: int) -> Sink:
    def write(data: bytes) -> None:
        while data:
            select.select([], [descriptor], [])
            with suppress(BlockingIOError):
                data = data[os.write(descriptor, data) :]

    return write


@contextmanager
def _short_path(directory: Path, name: str) -> Iterator[str]:
    """A socket's path may be no longer than 107 bytes."""
    descriptor = os.open(directory, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


def listen(directory: Path, name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with _short_path(directory, name) as path:
        listener.bind(path)
    listener.listen(1)
    return listener


def connect(directory: Path, name: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    with _short_path(directory, name) as path:
        connection.connect(path)
    return connection


def forward_input(descriptor: int | None, port: socket.socket) -> None:
    def copy() -> None:
        with suppress(OSError):
            while descriptor is not None and (data := os.read(descriptor, CHUNK)):
                port.sendall(data)
        # Closing would make QEMU drop what the guest has not read yet.
        with suppress(OSError):
            port.shutdown(socket.SHUT_WR)

    threading.Thread(target=copy, daemon=True).start()


def may_read(descriptor: int) -> bool:
    """False if it is closed, or a terminal that would stop us for reading in the background."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_GETFD)
        return not os.isatty(descriptor) or os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return False


@contextmanager
def raw_terminal(descriptor: int) -> Iterator[None]:
    saved = termios.tcgetattr(descriptor)
    tty.setraw(descriptor, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(descriptor, termios.TCSADRAIN, saved)
