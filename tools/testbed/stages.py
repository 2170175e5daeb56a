# SPDX-License-Identifier: GPL-2.0
"""What `make test`, `make test-all` and `make soak` consist of."""

import re
from collections.abc import Callable
from functools import partial

from . import (
    buildroot,
    cache,
    compile_fail,
    deb_checks,
    distribution,
    frames,
    kernels,
    layers,
    layout,
    lint,
    low_memory,
    products,
    remote_root,
    results,
    selftests,
    switching,
    vm_checks,
)
from .kernels import USUAL
from .machine import Job
from .results import equal
from .runner import Stage
from .selftests import Run, in_virtual_time, on_real_cpus

MINUTE = 60

# What a module imports or depends on only if it has the feature.
SIGNS_OF_FEATURES = {
    "TCP": rb"\0tcp_read_done\0",
    "TLS": rb"\0tls_client_hello_psk\0",
    "RDMA": rb"depends=[\w,-]*ib_core",
    "authentication": rb"depends=[\w,-]*nvme-auth",
}
FEATURES_OF_VARIANTS = {
    "plain": ["TCP", "TLS", "RDMA", "authentication"],
    "no-tcp": ["RDMA", "authentication"],
    "no-tls-or-rdma": ["TCP", "authentication"],
    "no-auth": ["TCP", "TLS", "RDMA"],
}


def _rustfmt(stage: Stage) -> None:
    for name, command in zip(("workspace", "module"), lint.rustfmt("--check"), strict=True):
        stage.command(name, buildroot.sandbox(), command)


def _shellcheck(stage: Stage) -> None:
    stage.command(
        "scripts", buildroot.sandbox(), ["shellcheck", "--external-sources", *lint.shell_files()]
    )


def _ruff(stage: Stage) -> None:
    stage.command("check", lint.python_sandbox(), lint.ruff("check"))
    stage.command("format", lint.python_sandbox(), lint.ruff("format", "--diff"))


def _mypy(stage: Stage) -> None:
    stage.command("types", lint.python_sandbox(), lint.mypy())


def _alerts(stage: Stage) -> None:
    for name, command in lint.PROMTOOL.items():
        stage.command(name, buildroot.sandbox(), command)


def _python_tests(stage: Stage) -> None:
    command = ["python3", "-m", "unittest", "discover", "--verbose", "--start-directory", "tools"]
    stage.unit_tests(buildroot.sandbox(), command, results.python_tests)


def _cargo_clippy(stage: Stage) -> None:
    stage.command("workspace", buildroot.sandbox(), lint.CARGO_CLIPPY)


def _cargo_tests(stage: Stage) -> None:
    command = ["timeout", "20m", "cargo", "test", "--locked", "--workspace", "--no-fail-fast"]
    stage.unit_tests(buildroot.sandbox(), command, results.cargo_tests)


def _module_clippy(stage: Stage) -> None:
    debug = kernels.prepare("debug")
    stage.command("module", debug.sandbox(), products.module_command(debug, "clippy"))


def _layers(stage: Stage) -> None:
    stage.record(layers.check(cache.CHECKOUT))


def _mutations(stage: Stage) -> None:
    command = ["python3", "tools/testbed/mutations.py"]
    stage.unit_tests(buildroot.sandbox(), command, results.cargo_tests)


def _compile_fail(stage: Stage) -> None:
    stage.record(compile_fail.check(kernels.prepare(USUAL)))


def _stack_frames(stage: Stage) -> None:
    usual = kernels.prepare(USUAL)
    command = [*frames.DISASSEMBLE, products.inside(products.module(usual))]
    disassembly = usual.sandbox().capture("objdump", command)
    stage.record([frames.check(disassembly), frames.check_names(disassembly)])


def _options(stage: Stage) -> None:
    usual = kernels.prepare(USUAL)
    for variant, features in FEATURES_OF_VARIANTS.items():
        module = products.module(usual, variant).read_bytes()
        found = [name for name, sign in SIGNS_OF_FEATURES.items() if re.search(sign, module)]
        stage.record([equal(f"the {variant} module has {', '.join(features)}", found, features)])


def _vm(stage: Stage) -> None:
    kernels.prepare("fast")
    products.tools()
    stage.record(vm_checks.run())


def _kunit(stage: Stage) -> None:
    stage.guest_ktap(Job(["kunit-results"], flavour="debug", variant="kunit", timeout=20 * MINUTE))


def _manual(stage: Stage) -> None:
    # The manual's commands keep the default timers, which a busy host could outlast in real time.
    job = Job(
        ["test-manual"],
        flavour=USUAL,
        cpus=1,
        virtual_time=True,
        tools=("nvmeof-target", "nvmeof-top"),
        timeout=30 * MINUTE,
    )
    stage.guest_ktap(job)


def _bench(stage: Stage) -> None:
    check = f"{buildroot.CHECKOUT_INSIDE}/tools/benchmark/check-hardware"
    stage.guest_command(Job([check], timeout=10 * MINUTE))


def _selftests_coverage(stage: Stage) -> None:
    stage.record(selftests.coverage(TEST_ALL.values()))


Stages = dict[str, Callable[[Stage], None]]

# Each list is in starting order. With an empty cache the kernels are built meanwhile, so the
# stages that need none come first and those that need the debug kernel last.
WITHOUT_KERNEL: Stages = {
    "rustfmt": _rustfmt,
    "shellcheck": _shellcheck,
    "ruff": _ruff,
    "mypy": _mypy,
    "layers": _layers,
    "alerts": _alerts,
    "python-tests": _python_tests,
    "cargo-clippy": _cargo_clippy,
    "cargo-tests": _cargo_tests,
    "selftests-coverage": _selftests_coverage,
}
USUAL_SELFTESTS = {
    "selftests-virtual": in_virtual_time(USUAL, 30, "--clock=virtual"),
    "selftests-real": on_real_cpus(USUAL, 30, "--clock=real"),
}
ON_USUAL_KERNEL: Stages = {
    "compile-fail": _compile_fail,
    "stack-frames": _stack_frames,
    "install": switching.install,
    "local-disk": switching.local_disk,
    "manual": _manual,
}
LONG_ON_USUAL_KERNEL: Stages = {
    "selftests-1cpu": Run(USUAL, 1, 20, ("--group", "data")),
    "options": _options,
    "without-core": switching.without_core,
}
# These need its source or its small size, or test what uses it by default.
ON_FAST_KERNEL: Stages = {
    "local-disk-patched": partial(switching.local_disk, flavour="fast", patched=True),
    "remote-root": remote_root.run,
    "low-memory": low_memory.run,
    "vm": _vm,
    "bench": _bench,
}
ON_DEBIANS_KERNELS: Stages = {
    "dist": distribution.run,
    "deb": deb_checks.lint,
    "deb-dkms": deb_checks.with_dkms,
    "deb-prebuilt": deb_checks.with_prebuilt,
    "layout": layout.run,
    "local-disk-built-in": partial(switching.local_disk, flavour="stock-cloud-amd64"),
    **{
        f"{name}-{clock}": on_clock(
            f"stock-{name}", 60, "--group=data,multipath", f"--clock={clock}"
        )
        for name in ("arm64", "arm64-16k")
        for clock, on_clock in (("virtual", in_virtual_time), ("real", on_real_cpus))
    },
}
DEBUG_SELFTESTS = {
    "selftests-debug-virtual": in_virtual_time("debug", 45, "--clock=virtual"),
    "selftests-debug-real": on_real_cpus("debug", 45, "--clock=real"),
}

TEST: Stages = {
    **WITHOUT_KERNEL,
    **{name: run.quick() for name, run in USUAL_SELFTESTS.items()},
    **ON_USUAL_KERNEL,
    # Its module is then built beside that of the debug selftests, as each build takes one CPU.
    "kunit": _kunit,
    **{name: run.quick() for name, run in DEBUG_SELFTESTS.items()},
    "module-clippy": _module_clippy,
}

TEST_ALL: Stages = {
    **WITHOUT_KERNEL,
    "mutations": _mutations,
    **USUAL_SELFTESTS,
    **ON_USUAL_KERNEL,
    **LONG_ON_USUAL_KERNEL,
    **ON_DEBIANS_KERNELS,
    **ON_FAST_KERNEL,
    **DEBUG_SELFTESTS,
    "local-disk-debug": partial(switching.local_disk, flavour="debug"),
    "dma-virtual": in_virtual_time("dma", 30, "--group=dma", "--clock=virtual"),
    "dma-real": on_real_cpus("dma", 30, "--group=dma", "--clock=real"),
    "kunit": _kunit,
    "module-clippy": _module_clippy,
}

# These run only when named. The tests for virtual time get several CPUs in them.
BY_NAME: Stages = {
    "selftests": on_real_cpus(USUAL, 40),
    "selftests-debug": on_real_cpus("debug", 45),
}

GUESTS = (("fast", ""), ("debug", "-debug"))
FAULTS = {"fast": 1000, "debug": 100}

SOAK: Stages = {
    f"soak{fabric}{kind}": on_real_cpus(
        flavour, 240, "soak", f"--faults={FAULTS[flavour]}", f"--transport={transport}"
    )
    for transport, fabric in (("tcp", ""), ("rxe", "-rxe"), ("siw", "-siw"))
    for flavour, kind in GUESTS
}
SOAK |= {
    f"{transport}{kind}": on_real_cpus(
        flavour, 90, "--group=data,multipath,faults", f"--transport={transport}"
    )
    for transport in ("rxe", "siw")
    for flavour, kind in GUESTS
}
SOAK |= {
    f"soak-{option}{kind}": on_real_cpus(
        flavour, 240, "soak", f"--faults={FAULTS[flavour]}", f"--{option}"
    )
    for option in ("nvmet", "tls")
    for flavour, kind in GUESTS
}
SOAK["differential"] = in_virtual_time("fast", 240, "differential", "--schedules=1000")
