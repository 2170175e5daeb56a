# SPDX-License-Identifier: GPL-2.0
"""Checks of what tools/vm promises, made from outside it. They boot guests, so they are few."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from . import cache
from .report import FAILURE_STATUS
from .results import Result, equal

VM = (str(cache.CHECKOUT / "tools/vm"), "--driver", "c")
SECONDS = 300
AWKWARD_WORDS = ("", "two words", "it's", '"$HOME"', "a\nb", "*", "--", "caf\u00e9")

STREAMS = """
printf '%s\\0' "$@" > "$0/words"
nproc > "$0/cpus"
cat /sys/block/vda/serial > "$0/serial"
sleep 1000 &
cat
printf 'no newline' > /dev/stderr
exit 42
"""

# The sleep is longer than the check may take. Then removing a file from a frozen file system
# keeps the selftests' cleanup in uninterruptible sleep.
IN_VIRTUAL_TIME = """
set -e
start=${EPOCHREALTIME/.}
nvme version > /dev/null
sleep 600
echo "$(((${EPOCHREALTIME/.} - start) / 1000000)) s"

mkfs.ext4 -q /tmp/image 16M
mount --mkdir -o loop /tmp/image /run/nvmeof-selftests
fsfreeze --freeze /run/nvmeof-selftests
exec nvmeof-selftests abi::option_list
"""


def _read(path: Path) -> str | None:
    return path.read_text("utf-8") if path.exists() else None


def _ordinary_run() -> Iterator[Result]:
    data = os.urandom(1 << 20)
    with tempfile.TemporaryDirectory(prefix="a share, ") as share:
        disk = ["-blockdev", "null-co,node-name=d", "-device", "virtio-blk,drive=d,serial=extra"]
        options = ["--cpus", "3", "--share", share, *(w for arg in disk for w in ("--qemu", arg))]
        command = [*VM, *options, "--", "sh", "-c", STREAMS, share, *AWKWARD_WORDS]
        done = subprocess.run(
            command, input=data, capture_output=True, timeout=SECONDS, check=False
        )
        yield equal("exit status", done.returncode, 42)
        yield equal("binary stdin comes back on stdout", done.stdout, data)
        yield Result("stderr is apart", done.stderr.endswith(b"no newline"), repr(done.stderr))
        words = "".join(f"{word}\0" for word in AWKWARD_WORDS)
        yield equal("arguments and --share", _read(Path(share, "words")), words)
        yield equal("--cpus", _read(Path(share, "cpus")), "3\n")
        yield equal("--qemu", _read(Path(share, "serial")), "extra")


def _panic() -> Iterator[Result]:
    command = [*VM, "--", "sh", "-c", "echo c > /proc/sysrq-trigger"]
    done = subprocess.run(command, input=b"", capture_output=True, timeout=SECONDS, check=False)
    shown = done.returncode == FAILURE_STATUS and b"Kernel panic" in done.stderr
    yield Result("a panic fails and is shown", shown, repr(done))


def _shell() -> Iterator[Result]:
    ours, theirs = os.openpty()
    command = ["timeout", str(SECONDS), "setsid", "--ctty", "--wait", *VM]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as vm:
        os.close(theirs)
        screen = b""
        # Reading fails once the other side is closed.
        with suppress(OSError):
            while b"root@testbed" not in screen:
                screen += os.read(ours, 4096)
            os.write(ours, b"test -t 0 && exit 7\r")
            while data := os.read(ours, 4096):
                screen += data
        yield Result("a shell on a terminal", vm.wait() == 7, screen.decode(errors="replace"))
    os.close(ours)


def _kill() -> Iterator[Result]:
    """QEMU holds a FIFO open, so its end of file shows that QEMU has gone."""
    with tempfile.TemporaryDirectory() as share:
        fifo = Path(share, "fifo")
        os.mkfifo(fifo)
        options = ["--share", share, "--qemu", "-chardev", "--qemu", f"file,id=held,path={fifo}"]
        command = [*VM, *options, "--", "sh", "-c", "echo up; sleep 60"]
        pipe = subprocess.PIPE
        with (
            subprocess.Popen(["timeout", str(SECONDS), "cat", str(fifo)]) as reader,
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe) as vm,
        ):
            booted = vm.stdout is not None and vm.stdout.readline() == b"up\n"
            held = reader.poll() is None
            vm.kill()
            yield equal("SIGKILL ends QEMU", (booted, held, reader.wait()), (True, True, 0))


def _virtual_time() -> Iterator[Result]:
    command = [*VM, "--virtual-time", "--", "bash", "-c", IN_VIRTUAL_TIME]
    done = subprocess.run(command, input=b"", capture_output=True, timeout=SECONDS, check=False)
    lines = done.stdout.decode(errors="replace").splitlines()
    yield equal("virtual time skips sleeps, and nothing else", lines[:1], ["600 s"], repr(done))
    hung = "# FAILED: cleaning up still hung after 90s" in lines
    yield equal("selftests end despite a task in D state", (hung, done.returncode), (True, 1))


def run() -> Iterator[Result]:
    yield from _ordinary_run()
    yield from _shell()
    yield from _panic()
    yield from _kill()
    yield from _virtual_time()
