# SPDX-License-Identifier: GPL-2.0
"""What the testbed needs from the machine it runs on."""

import functools
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .report import Failure, say

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NAMESPACES = ("--mount", "--pid", "--fork", "--kill-child")


@dataclass(frozen=True)
class Privilege:
    """A way to be root in new mount and PID namespaces."""

    name: str
    prefix: tuple[str, ...]


ROOT = Privilege("root", ("unshare", *NAMESPACES))
USER_NAMESPACE = Privilege("userns", ("unshare", "--map-auto", "--map-root-user", *NAMESPACES))
SUDO = Privilege("sudo", ("sudo", "--", "unshare", *NAMESPACES))


def _succeeds(*command: str) -> bool:
    try:
        probe = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except FileNotFoundError:
        return False
    return probe.returncode == 0


def _can_sudo(purpose: str) -> bool:
    if _succeeds("sudo", "-n", "true"):
        return True
    if not (sys.stdin.isatty() and shutil.which("sudo")):
        return False
    say(f"sudo needs your password to {purpose}")
    return subprocess.run(["sudo", "-v"], check=False).returncode == 0


@functools.cache
def privilege() -> Privilege:
    if platform.system() != "Linux" or platform.machine() != "x86_64":
        raise Failure("the test VM needs an x86-64 Linux host")
    probe = ("--mount-proc", "true")
    if os.geteuid() == 0:
        if not _succeeds(*ROOT.prefix, *probe):
            raise Failure("cannot create a mount namespace; a container needs CAP_SYS_ADMIN")
        return ROOT
    if _succeeds(*USER_NAMESPACE.prefix, *probe):
        return USER_NAMESPACE
    if _can_sudo("enter the build root, as user namespaces are not available"):
        return SUDO
    raise Failure(
        "entering the build root needs either user namespaces (the uidmap package and a range "
        "in /etc/subuid and /etc/subgid) or sudo, which wants a password: run 'sudo -v' first"
    )


def require(packages: dict[str, str]) -> None:
    """Install each package whose program, or file if given by absolute path, is missing."""
    missing = [
        package
        for package, proof in packages.items()
        if not (Path(proof).exists() if "/" in proof else shutil.which(proof, path=SYSTEM_PATH))
    ]
    if not missing:
        return
    names = " ".join(missing)
    if not shutil.which("apt-get"):
        raise Failure(f"install these packages first: {names}")
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    if as_root and not _can_sudo(f"install {names}"):
        raise Failure(f"installing packages needs a password; run: sudo apt-get install {names}")
    say(f"installing {names} on this machine")
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    subprocess.run([*apt, "update"], stdout=sys.stderr, check=False)
    install = [*apt, "install", "-y", "--no-install-recommends", *missing]
    if subprocess.run(install, stdout=sys.stderr, check=False).returncode != 0:
        raise Failure(f"apt-get could not install {names}")


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


def has_kvm() -> bool:
    """/dev/kvm alone is no proof: some sandboxes offer one that cannot run an ordinary guest."""
    words = Path("/proc/cpuinfo").read_text().split()
    return ("vmx" in words or "svm" in words) and os.access("/dev/kvm", os.R_OK | os.W_OK)
