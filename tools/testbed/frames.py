# SPDX-License-Identifier: GPL-2.0
"""The stack frames and symbols of a built module. kbuild warns of large frames only in C.

The kernel's scripts/checkstack.pl would not do: it reports each subtraction from the stack pointer
by itself, and rustc makes a large frame a page at a time.
"""

import ctypes
import re

from .results import Result

# The default of CONFIG_FRAME_WARN on 64-bit kernels. The test kernels keep tinyconfig's 32-bit one.
LIMIT = 2048
# KSYM_NAME_LEN, less its NUL and "__pfx_".
LONGEST_NAME = 505

DISASSEMBLE = ("objdump", "--disassemble", "--no-show-raw-insn")
FUNCTION = re.compile(r"^[0-9a-f]+ <(.+)>:$", re.MULTILINE)
ADJUSTMENT = re.compile(r"\t(add|sub) +\$0x([0-9a-f]+),%rsp$", re.MULTILINE)


def _frame(code: str) -> int:
    largest = current = 0
    for operation, amount in ADJUSTMENT.findall(code):
        # gcc writes 128 as -128 with the other operation, which is shorter.
        number = ctypes.c_int64(int(amount, 16)).value
        growth = number if operation == "sub" else -number
        current = current + growth if growth > 0 else 0
        largest = max(largest, current)
    return largest


def sizes(disassembly: str) -> list[tuple[int, str]]:
    """The bytes that each function reserves besides saved registers, largest first."""
    _, *parts = FUNCTION.split(disassembly)
    return sorted(zip(map(_frame, parts[1::2]), parts[::2], strict=True), reverse=True)


def check_names(disassembly: str) -> Result:
    """objtool warns of a longer one, and cannot give it the prefix symbol that it should have."""
    names = [
        name
        for name in FUNCTION.findall(disassembly)
        if len(name.removeprefix("__pfx_")) > LONGEST_NAME
    ]
    return Result(f"no symbol is over {LONGEST_NAME} bytes", not names, "\n".join(names))


def check(disassembly: str) -> Result:
    name = f"no frame is over {LIMIT} bytes"
    frames = sizes(disassembly)
    if not any(size for size, _ in frames):
        return Result(name, False, "the disassembly shows no stack frame at all")
    offenders = [f"{size:6} {function}" for size, function in frames if size > LIMIT]
    return Result(name, not offenders, "\n".join(offenders))
