# SPDX-License-Identifier: GPL-2.0
"""What `make test`, `make test-all` and `make soak` consist of."""

import re
import subprocess
from collections.abc import Callable

from . import (
    buildroot,
    cache,
    compile_fail,
    frames,
    kernel,
    layers,
    lint,
    low_memory,
    products,
    remote_root,
    results,
    selftests,
    switching,
    vm_checks,
)
from .machine import Job
from .report import Failure
from .results import equal
from .runner import Stage
from .selftests import Run, in_virtual_time, on_real_cpus

MINUTE = 60

# As a user would, away from the checkout: unpack, build, install.
BUILD_FROM_TARBALL = """
mkdir /tmp/dist
tar -xf "$1" -C /tmp/dist --strip-components=1
cd /tmp/dist
make -j2 KDIR="$2"
make KDIR="$2" INSTALL_MOD_PATH=/tmp/root install
installed=$(modinfo --basedir /tmp/root --set-version "$3" --filename nvmeof)
cp "$installed" /result/
"""

# What a module imports or depends on only if it has the feature.
SIGNS_OF_FEATURES = {
    "TCP": rb"\0tcp_read_sock\0",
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


def _python_tests(stage: Stage) -> None:
    command = ["python3", "-m", "unittest", "discover", "--verbose", "--start-directory", "tools"]
    stage.unit_tests(buildroot.sandbox(), command, results.python_tests)


def _cargo_clippy(stage: Stage) -> None:
    stage.command("workspace", buildroot.sandbox(), lint.CARGO_CLIPPY)


def _cargo_tests(stage: Stage) -> None:
    command = ["timeout", "20m", "cargo", "test", "--locked", "--workspace", "--no-fail-fast"]
    stage.unit_tests(buildroot.sandbox(), command, results.cargo_tests)


def _module_clippy(stage: Stage) -> None:
    fast = kernel.prepare("fast")
    stage.command("module", fast.sandbox(), products.module_command(fast, "clippy"))


def _layers(stage: Stage) -> None:
    stage.record(layers.check(cache.CHECKOUT))


def _mutations(stage: Stage) -> None:
    command = ["python3", "tools/testbed/mutations.py"]
    stage.unit_tests(buildroot.sandbox(), command, results.cargo_tests)


def _compile_fail(stage: Stage) -> None:
    stage.record(compile_fail.check(kernel.prepare("fast")))


def _stack_frames(stage: Stage) -> None:
    fast = kernel.prepare("fast")
    command = [*frames.DISASSEMBLE, products.inside(products.module(fast))]
    stage.record([frames.check(fast.sandbox().capture("objdump", command))])


def _options(stage: Stage) -> None:
    fast = kernel.prepare("fast")
    for variant, features in FEATURES_OF_VARIANTS.items():
        module = products.module(fast, variant).read_bytes()
        found = [name for name, sign in SIGNS_OF_FEATURES.items() if re.search(sign, module)]
        stage.record([equal(f"the {variant} module has {', '.join(features)}", found, features)])


def _vm(stage: Stage) -> None:
    kernel.prepare("fast")
    products.tools()
    stage.record(vm_checks.run())


def _kunit(stage: Stage) -> None:
    module = products.module(kernel.prepare("debug"), "kunit")
    stage.guest_ktap(Job(["kunit-results"], flavour="debug", module=module, timeout=20 * MINUTE))


def _dist(stage: Stage) -> None:
    fast = kernel.prepare("fast")
    dist = ["make", "--silent", "-C", str(cache.CHECKOUT), "dist"]
    made = subprocess.run(dist, capture_output=True, text=True, check=False)
    if made.returncode != 0:
        raise Failure(f"make dist failed:\n{made.stderr}")
    tarball = made.stdout.split()[-1]
    with cache.scratch() as result:
        sandbox = fast.sandbox().with_binds({"/result": result})
        build = ["sh", "-ec", BUILD_FROM_TARBALL, "sh", tarball, fast.inside, fast.release]
        if stage.command("build and install", sandbox, build):
            demo = f"{buildroot.CHECKOUT_INSIDE}/tools/demo"
            module = result / "nvmeof.ko"
            for transport in ("tcp", "rdma"):
                stage.guest_command(Job([demo, transport], module=module, timeout=10 * MINUTE))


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
    "python-tests": _python_tests,
    "cargo-clippy": _cargo_clippy,
    "cargo-tests": _cargo_tests,
    "selftests-coverage": _selftests_coverage,
}
FAST_SELFTESTS = {
    "selftests-virtual": in_virtual_time("fast", 30, "--clock=virtual"),
    "selftests-real": on_real_cpus("fast", 30, "--clock=real"),
}
ON_FAST_KERNEL: Stages = {
    "module-clippy": _module_clippy,
    "compile-fail": _compile_fail,
    "stack-frames": _stack_frames,
    "install": switching.install,
}
LONG_ON_FAST_KERNEL: Stages = {
    "selftests-1cpu": Run("fast", 1, 20, ("--group", "data")),
    "dist": _dist,
    "local-disk": switching.local_disk,
    "remote-root": remote_root.run,
    "low-memory": low_memory.run,
    "options": _options,
    "vm": _vm,
    "bench": _bench,
}
DEBUG_SELFTESTS = {
    "selftests-debug-virtual": in_virtual_time("debug", 45, "--clock=virtual"),
    "selftests-debug-real": on_real_cpus("debug", 45, "--clock=real"),
}

TEST: Stages = {
    **WITHOUT_KERNEL,
    **{name: run.quick() for name, run in FAST_SELFTESTS.items()},
    **ON_FAST_KERNEL,
    # Its module is then built beside that of the debug selftests, as each build takes one CPU.
    "kunit": _kunit,
    **{name: run.quick() for name, run in DEBUG_SELFTESTS.items()},
}

TEST_ALL: Stages = {
    **WITHOUT_KERNEL,
    "mutations": _mutations,
    **FAST_SELFTESTS,
    **ON_FAST_KERNEL,
    **LONG_ON_FAST_KERNEL,
    **DEBUG_SELFTESTS,
    "kunit": _kunit,
}

# These run only when named. The tests for virtual time get several CPUs in them.
BY_NAME: Stages = {
    "selftests": on_real_cpus("fast", 40),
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
