# SPDX-License-Identifier: GPL-2.0
"""Misuses of kernel_ext that must not compile.

Each file in compile-fail/ is a crate. A line that ends in `//~ CODE` must give that error or denied
lint, and no other line any. Without those lines the crate must compile, so that a case cannot pass
because something else in it is broken.
"""

import json
import re
from pathlib import Path

from . import cache, products
from .kernel import Kernel
from .results import Result, equal

CASES = Path(__file__).with_name("compile-fail")
DRIVER_ROOT = cache.CHECKOUT / "drivers/nvmeof/nvmeof.rs"
MARKED_LINE = re.compile(r"^.*//~ (\w+)$", re.MULTILINE)
DENIED_LINTS = re.compile(r"^#!\[((?:deny|forbid)\(.*\))\]$", re.MULTILINE)

# Leaves each crate's diagnostics and the status of rustc beside it.
COMPILE_ALL = """
cd /cases
for crate in *.rs; do
    "$@" "$crate" 2> "${crate%.rs}.json"
    echo $? > "${crate%.rs}.status"
done
"""


def _rustc(kernel: Kernel, module_directory: str) -> list[str]:
    """The cases are held to the lints that the driver denies, and to no more."""
    attributes = ["no_std", *DENIED_LINTS.findall(DRIVER_ROOT.read_text())]
    return [
        *("rustc", "--edition=2021", "--crate-type=rlib", "--emit=metadata", "--error-format=json"),
        *(f"--target={kernel.inside}/scripts/target.json", "--sysroot=/dev/null", "-Cpanic=abort"),
        *(f"-L{kernel.inside}/rust", f"-L{module_directory}/rust", "--extern=kernel_ext"),
        *(f"-Zcrate-attr={attribute}" for attribute in attributes),
    ]


def _judge(name: str, crate: Path) -> Result:
    lines = enumerate(crate.read_text().splitlines(), start=1)
    wanted = [(number, mark[1]) for number, line in lines if (mark := MARKED_LINE.match(line))]
    output = crate.with_suffix(".json").read_text().splitlines()
    messages = [json.loads(line) for line in output if line.startswith("{")]
    errors = [message for message in messages if message["level"] == "error"]
    found = sorted(
        (span["line_start"], error["code"]["code"] if error["code"] else error["message"])
        for error in errors
        for span in error["spans"]
        if span["is_primary"]
    )
    status = int(crate.with_suffix(".status").read_text())
    context = "".join(error["rendered"] for error in errors) or "\n".join(output)
    return equal(name, (status, found), (1 if wanted else 0, wanted), context)


def check_against(kernel: Kernel, module_directory: str) -> list[Result]:
    """Compile the cases against the metadata that a build of the module has left."""
    with cache.scratch() as scratch:
        crates = {}
        for case in sorted(CASES.glob("*.rs")):
            text, name = case.read_text(), case.stem.replace("_", " ")
            twin, marks = MARKED_LINE.subn("", text)
            if not marks:
                return [Result(name, False, f"{case} marks no line")]
            crates[name] = scratch / case.name
            crates[name].write_text(text)
            twin_name = f"{name}: the rest compiles"
            crates[twin_name] = scratch / f"{case.stem}_twin.rs"
            crates[twin_name].write_text(twin)
        sandbox = kernel.sandbox().with_binds({"/cases": scratch})
        command = ["sh", "-c", COMPILE_ALL, "sh", *_rustc(kernel, module_directory)]
        sandbox.with_environment(RUSTC_BOOTSTRAP="1").capture("rustc", command)
        return [_judge(name, crate) for name, crate in crates.items()]


def check(kernel: Kernel) -> list[Result]:
    return check_against(kernel, products.inside(products.module(kernel).parent))
