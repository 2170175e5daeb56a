# SPDX-License-Identifier: GPL-2.0
"""Runs of nvmeof-selftests. selftests/src/harness/schedule.rs says which test is in which part."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from . import buildroot, cache, kernels, products
from .machine import Job
from .results import Result, equal
from .runner import Stage

PROGRAM = "nvmeof-selftests"
REAL_CPUS, REAL_CPUS_ON_DEBUG = 4, 2


@dataclass(frozen=True)
class Run:
    """A stage. Its timeout is in the host's time."""

    flavour: str
    cpus: int
    minutes: int
    arguments: tuple[str, ...] = ()
    virtual_time: bool = False

    def __call__(self, stage: Stage) -> None:
        stage.guest_ktap(
            Job(
                [PROGRAM, *self.arguments],
                flavour=self.flavour,
                cpus=self.cpus,
                timeout=self.minutes * 60,
                virtual_time=self.virtual_time,
            )
        )

    def quick(self) -> "Run":
        return replace(self, arguments=(*self.arguments, "--quick"))

    def names(self) -> set[str]:
        """The tests that it would run, from the program itself in a stand-in for the guest."""
        command = [products.inside(products.tool(PROGRAM)), "--list", *self.arguments]
        with cache.scratch() as cpus:
            for number in range(self.cpus):
                (cpus / f"cpu{number}").mkdir()
            sandbox = buildroot.sandbox().with_binds({"/sys/devices/system/cpu": cpus})
            clock = "virtual" if self.virtual_time else "real"
            sandbox = sandbox.with_environment(NVMEOF_CLOCK=clock, NVMEOF_KERNEL=self.flavour)
            return set(sandbox.capture("listing the selftests", command).split())


def on_real_cpus(flavour: str, minutes: int, *arguments: str) -> Run:
    return Run(flavour, REAL_CPUS_ON_DEBUG if flavour == "debug" else REAL_CPUS, minutes, arguments)


def in_virtual_time(flavour: str, minutes: int, *arguments: str) -> Run:
    return Run(flavour, 1, minutes, arguments, virtual_time=True)


def coverage(stages: Iterable[object]) -> Iterator[Result]:
    """Whether `stages` run on each main kernel all the tests that suit it, and so every test."""
    runs = [stage for stage in stages if isinstance(stage, Run)]
    everything = on_real_cpus(kernels.USUAL, 0, "--all").names()
    for flavour in (kernels.USUAL, "debug"):
        run = set[str]().union(*(run.names() for run in runs if run.flavour == flavour))
        left_out = sorted(on_real_cpus(flavour, 0).names() - run)
        yield equal(f"no test is left out on the {flavour} kernel", left_out, [])
        everything -= run
    for run_on_dma in (run for run in runs if run.flavour == "dma"):
        everything -= run_on_dma.names()
    yield equal("every test runs on one of them", sorted(everything), [])
