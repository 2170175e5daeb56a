# SPDX-License-Identifier: GPL-2.0
"""Makes system calls on a disk: a line of input names a function and gives its arguments."""

import ctypes
import fcntl
import mmap
import os
import struct
import sys

DISK = os.open(sys.argv[1], os.O_RDWR | os.O_DIRECT)
BLOCK = 4096
IN, OUT = 1, 2


def address_of(buffer: bytearray | mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def reservation_ioctl(direction: int, number: int, layout: str, *fields: int) -> list[int]:
    """Gives the result, and the fields afterwards."""
    data = bytearray(struct.pack(layout, *fields))
    result = fcntl.ioctl(DISK, direction << 30 | len(data) << 16 | ord("p") << 8 | number, data)
    return [result, *struct.unpack(layout, data)]


def register(old: int, new: int, flags: int = 0) -> list[int]:
    return reservation_ioctl(IN, 200, "QQII", old, new, flags, 0)[:1]


def reserve(key: int, kind: int) -> list[int]:
    return reservation_ioctl(IN, 201, "QII", key, kind, 0)[:1]


def release(key: int, kind: int) -> list[int]:
    return reservation_ioctl(IN, 202, "QII", key, kind, 0)[:1]


def preempt(key: int, victim: int, kind: int, abort: int = 0) -> list[int]:
    return reservation_ioctl(IN, 203 + abort, "QQII", key, victim, kind, 0)[:1]


def clear(key: int) -> list[int]:
    return reservation_ioctl(IN, 205, "QII", key, 0, 0)[:1]


def keys(room: int) -> list[int]:
    """Gives the result, the count, and in ascending order the keys that fit."""
    array = bytearray(8 * room + 8)
    result, _, count, _ = reservation_ioctl(IN | OUT, 206, "IIQ", 0, room, address_of(array))
    if result:
        return [result]
    return [0, count, *sorted(struct.unpack_from(f"{min(room, count)}Q", array))]


def reservation() -> list[int]:
    """Gives the result, the holder's key, the generation and the type."""
    return reservation_ioctl(OUT, 207, "QII", 0, 0, 0)


def transfer(write: int, block: int, checks: int, tag: int, guard: int = 0) -> list[int]:
    """Moves two blocks of zeroes through io_uring, with 8 bytes of metadata each.

    Gives the result, and the guard, application tag and reference tag of each block. The metadata
    of the second block starts on another page than that of the first.
    """
    setup, enter, get_events, no_array, submission_entries = 425, 426, 1, 1 << 16, 0x10000000
    read_opcode, has_protection = 22, 1
    syscall = ctypes.CDLL(None).syscall
    parameters = bytearray(struct.pack("8xI108x", no_array))
    ring = syscall(setup, 1, ctypes.c_void_p(address_of(parameters)))
    tail, completions = struct.unpack_from("44xI52xI", parameters)
    rings = mmap.mmap(ring, BLOCK)
    entry = mmap.mmap(ring, 64, offset=submission_entries)

    data, pages = mmap.mmap(-1, 2 * BLOCK), mmap.mmap(-1, 2 * BLOCK)
    if write:
        struct.pack_into(">HHIHHI", pages, BLOCK - 8, guard, tag, block, guard, tag, block + 1)
    metadata = address_of(pages) + BLOCK - 8
    attribute = bytearray(struct.pack("HHIQQQ", checks, tag, 16, metadata, block, 0))
    struct.pack_into(
        "B3xiQQI20xQQ",
        entry,
        0,
        read_opcode + write,
        DISK,
        block * BLOCK,
        address_of(data),
        len(data),
        address_of(attribute),
        has_protection,
    )
    struct.pack_into("I", rings, tail, 1)
    syscall(enter, ring, 1, 1, get_events, None, ctypes.c_size_t(0))
    (result,) = struct.unpack_from("8xi", rings, completions)
    os.close(ring)
    return [result] if result < 0 else [result, *struct.unpack_from(">HHIHHI", pages, BLOCK - 8)]


for line in sys.stdin:
    name, *arguments = line.split()
    try:
        answer = globals()[name](*map(int, arguments))
    except OSError as error:
        answer = [-(error.errno or 0)]
    print(*answer, flush=True)
