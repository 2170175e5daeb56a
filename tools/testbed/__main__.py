# SPDX-License-Identifier: GPL-2.0
"""The Makefile's way into the build root and the VM."""

import argparse
from collections.abc import Callable, Mapping, Sequence

from . import buildroot, debs, kernels, lint, products, report, runner, stages
from .sandbox import Sandbox


def _run_all(steps: Sequence[tuple[Sandbox, Sequence[str]]]) -> int:
    """Go on after a failure, so that one run shows all that there is to fix."""
    return max(sandbox.run(command) for sandbox, command in steps)


def _module(arguments: argparse.Namespace) -> int:
    variant = "kunit" if arguments.kunit else "plain"
    print(products.module(kernels.prepare(arguments.kernel), variant))
    return 0


def _deb(_: argparse.Namespace) -> int:
    print(*debs.build(), sep="\n")
    return 0


def _deb_kernel(arguments: argparse.Namespace) -> int:
    print(debs.build_prebuilt(arguments.release, debs.signer(arguments.key, arguments.certificate)))
    return 0


def _clippy(_: argparse.Namespace) -> int:
    # Debian's kernel has no KUnit, without which the module's tests would not be linted.
    debug = kernels.prepare("debug")
    commands = (products.module_command(debug, "clippy"), lint.CARGO_CLIPPY)
    return _run_all([(debug.sandbox(), command) for command in commands])


def _fmt(_: argparse.Namespace) -> int:
    rust = [(buildroot.sandbox(), command) for command in lint.rustfmt()]
    return _run_all([*rust, (lint.python_sandbox(), lint.ruff("format"))])


def _run(arguments: argparse.Namespace) -> int:
    guest = kernels.prepare(arguments.kernel)
    return guest.sandbox().with_environment(KDIR=guest.inside).run(arguments.command)


def _stages(arguments: argparse.Namespace) -> int:
    known: Mapping[str, Callable[[runner.Stage], None]] = arguments.known
    if arguments.list:
        print("\n".join(known))
        return 0
    for name in arguments.names:
        if name not in known:
            raise report.Failure(f"there is no stage {name}; choose from: {' '.join(known)}")
    if not arguments.names:
        kernels.prepare_in_background()
    return runner.run({name: known[name] for name in arguments.names or arguments.default})


def main() -> int:
    parser = argparse.ArgumentParser(prog="testbed", description=__doc__)
    actions = parser.add_subparsers(required=True, dest="action")
    module, run = actions.add_parser("module"), actions.add_parser("run")
    for action in (module, run):
        action.add_argument("--kernel", choices=kernels.NAMES, default="fast")
    module.add_argument("--kunit", action="store_true")
    module.set_defaults(function=_module)
    run.add_argument("command", nargs="+")
    run.set_defaults(function=_run)
    actions.add_parser("deb").set_defaults(function=_deb)
    deb_kernel = actions.add_parser("deb-kernel")
    for name in ("release", "key", "certificate"):
        deb_kernel.add_argument(name)
    deb_kernel.set_defaults(function=_deb_kernel)
    actions.add_parser("clippy").set_defaults(function=_clippy)
    actions.add_parser("fmt").set_defaults(function=_fmt)
    tests = stages.TEST_ALL | stages.BY_NAME
    for name, default, others in (
        ("test", stages.TEST, tests),
        ("test-all", stages.TEST_ALL, tests),
        ("soak", stages.SOAK, {}),
    ):
        action = actions.add_parser(name)
        action.add_argument("names", nargs="*")
        action.add_argument("--list", action="store_true")
        action.set_defaults(function=_stages, default=default, known=others | default)
    arguments = parser.parse_args()
    status: int = arguments.function(arguments)
    return status


if __name__ == "__main__":
    report.run_main(main)
