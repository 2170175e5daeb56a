# SPDX-License-Identifier: GPL-2.0
"""Running commands in the build root. No mount or process outlives the command."""

import fcntl
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from . import cache, host
from .report import Failure, duration, say, tail

Stream = IO[bytes] | int | None

PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
PROGRESS_SECONDS = 20


@dataclass(frozen=True)
class Sandbox:
    """A root directory, or None for the host's own, and what is mounted in it."""

    root: Path | None
    binds: Mapping[str, Path] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    directory: str = "/"
    modify_root: bool = False
    # If there are any, it has a network namespace of its own, set up by these commands of `ip`.
    network: Sequence[str] = ()

    @property
    def as_user(self) -> bool:
        """Under sudo, what is built must still belong to the user."""
        return host.privilege() is host.SUDO and not self.modify_root

    def with_binds(self, binds: Mapping[str, Path]) -> "Sandbox":
        return replace(self, binds={**self.binds, **binds})

    def with_environment(self, **variables: str) -> "Sandbox":
        return replace(self, environment={**self.environment, **variables})

    def _plan(self, command: Sequence[str]) -> str:
        user = {"uid": os.getuid(), "gid": os.getgid(), "groups": os.getgroups()}
        inherited = {name: os.environ[name] for name in PROXY_VARIABLES if name in os.environ}
        basics = {"PATH": host.SYSTEM_PATH, "HOME": "/tmp", "LANG": "C.UTF-8"}
        return json.dumps(
            {
                "root": self.root and str(self.root),
                "modify_root": self.modify_root,
                "binds": sorted((inside, str(outside)) for inside, outside in self.binds.items()),
                "directory": self.directory,
                "user": user if self.as_user else None,
                "network": list(self.network),
                "environment": {
                    "TERM": os.environ.get("TERM", "dumb"),
                    **basics,
                    **inherited,
                    **self.environment,
                },
                "command": list(command),
            }
        )

    @contextmanager
    def spawn(
        self,
        command: Sequence[str],
        stdin: Stream = subprocess.DEVNULL,
        stdout: Stream = None,
        stderr: Stream = None,
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Start `command`. It gets SIGTERM when the block is left or this process dies."""
        enter = [sys.executable, "-I", "-S", "-B", str(Path(__file__).with_name("enter.py"))]
        with cache.scratch() as private, (private / "lifeline").open("w") as lifeline:
            fcntl.flock(lifeline, fcntl.LOCK_EX)
            (private / "plan").write_text(self._plan(command))
            with subprocess.Popen(
                [*host.privilege().prefix, *enter, str(private)],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            ) as process:
                try:
                    yield process
                finally:
                    fcntl.flock(lifeline, fcntl.LOCK_UN)

    def run(self, command: Sequence[str], output: Stream = None, stdin: Stream = None) -> int:
        """Run `command` with all that it prints going to `output`, or to our own streams."""
        with self.spawn(command, stdin, output, output) as process:
            return process.wait()

    def capture(self, what: str, command: Sequence[str]) -> str:
        """Return what `command` prints. Its errors are shown as they come."""
        with self.spawn(command, stdout=subprocess.PIPE) as process:
            output, _ = process.communicate()
        if process.returncode != 0:
            raise Failure(f"{what} failed")
        return output.decode(errors="replace")

    def step(self, what: str, command: Sequence[str], log: Path) -> None:
        """Run a long `command` into `log`, showing its latest line now and then."""
        say(f"{what} (log: {log})")
        start = time.monotonic()
        with log.open("wb") as file, self.spawn(command, stdout=file, stderr=file) as process:
            while True:
                try:
                    process.wait(PROGRESS_SECONDS)
                    break
                except subprocess.TimeoutExpired:
                    latest = " ".join(tail(log, 1).split())[:70]
                    say(f"  {duration(time.monotonic() - start)}: {latest}")
        if process.returncode != 0:
            raise Failure(f"{what} failed; {log} ends with:\n{tail(log, 30)}")
