# SPDX-License-Identifier: GPL-2.0
"""PID 1 of a sandbox: mounts its file system, runs one command, and ends with its owner.

It runs as a script, possibly under sudo, and so imports nothing from this package.
"""

import ctypes
import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

CLONE_NEWNET = 0x40000000
MS_BIND = 0x1000
MS_REC = 0x4000
SECONDS_TO_QUIT = 10
LIBC = ctypes.CDLL(None, use_errno=True)


def mount(source: str, target: Path, kind: str = "", flags: int = 0) -> None:
    if flags & MS_BIND and not Path(source).is_dir():
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            target.touch()
    else:
        target.mkdir(parents=True, exist_ok=True)
    if LIBC.mount(os.fsencode(source), bytes(target), kind.encode(), ctypes.c_ulong(flags), None):
        number = ctypes.get_errno()
        raise OSError(number, f"cannot mount {source}: {os.strerror(number)}")


def mirror(root: Path, view: Path) -> None:
    """Show `root` at `view` over a tmpfs, so that new mount points leave no trace in it."""
    mount("tmpfs", view, "tmpfs")
    view.chmod(0o755)
    for entry in root.iterdir():
        if entry.is_symlink():
            (view / entry.name).symlink_to(entry.readlink())
        elif entry.name in ("etc", "usr", "var"):
            mount(str(entry), view / entry.name, flags=MS_BIND)
        elif entry.is_dir():
            (view / entry.name).mkdir()
    for name in ("tmp", "var/tmp"):
        mount("tmpfs", view / name, "tmpfs")


def own_network(commands: list[str], environment: dict[str, str]) -> None:
    if LIBC.unshare(CLONE_NEWNET):
        number = ctypes.get_errno()
        raise OSError(number, f"cannot make a network namespace: {os.strerror(number)}")
    batch = "\n".join(commands).encode()
    if subprocess.run(["ip", "-batch", "-"], input=batch, env=environment, check=False).returncode:
        raise OSError("cannot set the network up")


def end_with_owner(lifeline: int, child: "subprocess.Popen[bytes]") -> None:
    """A lock outlives neither SIGKILL nor a crash, and unlike a death signal it crosses sudo."""
    fcntl.flock(lifeline, fcntl.LOCK_SH)
    child.terminate()
    time.sleep(SECONDS_TO_QUIT)
    os._exit(128 + signal.SIGKILL)


def main(private: Path) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    plan = json.loads((private / "plan").read_text())
    lifeline = os.open(private / "lifeline", os.O_RDONLY)
    if plan["root"]:
        view = Path(plan["root"])
        if plan["modify_root"]:
            mount(str(view), view, flags=MS_BIND)
        else:
            view = private / "view"
            mirror(Path(plan["root"]), view)
        mount("proc", view / "proc", "proc")
        mount("/dev", view / "dev", flags=MS_BIND | MS_REC)
        for inside, outside in plan["binds"]:
            mount(outside, view / inside.lstrip("/"), flags=MS_BIND | MS_REC)
        os.chroot(view)
    os.chdir(plan["directory"])
    if plan["network"]:
        own_network(plan["network"], plan["environment"])
    if plan["user"]:
        os.setgroups(plan["user"]["groups"])
        os.setgid(plan["user"]["gid"])
        os.setuid(plan["user"]["uid"])
    child = subprocess.Popen(plan["command"], env=plan["environment"])
    threading.Thread(target=end_with_owner, args=(lifeline, child), daemon=True).start()
    while True:
        pid, wait_status = os.wait()
        if pid == child.pid:
            status = os.waitstatus_to_exitcode(wait_status)
            return status if status >= 0 else 128 - status


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1])))
    except OSError as error:
        print(f"testbed: in the build root: {error}", file=sys.stderr)
        sys.exit(125)
