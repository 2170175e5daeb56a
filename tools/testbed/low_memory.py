# SPDX-License-Identifier: GPL-2.0
"""Restarting the target of a guest that can free memory only by writing to it."""

import threading
from contextlib import ExitStack
from pathlib import Path

from . import buildroot, cache, target
from .machine import Job
from .runner import Stage

NQN = "nqn.2026-01.org.nvmeof:low-memory"
GUEST_MEMORY = ("-m", "144M")
GUEST_SECONDS = 900
RESTARTS = 3
# Longer than a fence, so that each restart finds writeback running again.
UP_SECONDS = 20
DOWN_SECONDS = 2


def _restart_target(running: ExitStack, port: int, files: Path, ended: threading.Event) -> None:
    """The guest and we tell each other how far we are by files."""
    while not (files / "loaded").exists():
        if ended.wait(1):
            return
    for _ in range(RESTARTS):
        ended.wait(UP_SECONDS)
        running.close()
        ended.wait(DOWN_SECONDS)
        _serve(running, port, files)
    (files / "restarted").touch()


def _serve(running: ExitStack, port: int, files: Path) -> int:
    sandbox = buildroot.sandbox().with_binds({"/images": files})
    served = ["--nqn", NQN, "--size", "320M", "--file", "/images/swap", "--file", "/images/ext4"]
    return running.enter_context(target.serve(sandbox, served, port))


def run(stage: Stage) -> None:
    with cache.scratch() as files, ExitStack() as running:
        port, ended = _serve(running, 0, files), threading.Event()
        restarts = threading.Thread(target=_restart_target, args=(running, port, files, ended))
        addresses = [target.GUEST_ADDRESS, target.HOST_ADDRESS, str(port)]
        job = Job(
            ["test-low-memory", *addresses, NQN, str(RESTARTS)],
            shares=[files],
            directory=files,
            qemu_arguments=[*GUEST_MEMORY, *target.QEMU_NETWORK],
            timeout=GUEST_SECONDS,
        )
        restarts.start()
        try:
            stage.guest_ktap(job)
        finally:
            ended.set()
            restarts.join()
