# SPDX-License-Identifier: GPL-2.0
"""The commands that format and lint each language, for the build root."""

import os
from collections.abc import Iterator
from pathlib import Path

from . import buildroot, cache
from .sandbox import Sandbox

KERNEL_CRATES = ("drivers/nvmeof/nvmeof.rs", "rust/kernel_ext/lib.rs", "rust/bindings/lib.rs")
CARGO_CLIPPY = ("cargo", "clippy", "--locked", "--workspace", "--all-targets", "--", "-Dwarnings")
PROMTOOL = {
    "syntax": ("promtool", "check", "rules", "--lint-fatal", "tools/top/alerts/nvmeof.rules.yml"),
    "each alert fires and ends": ("promtool", "test", "rules", "tools/top/alerts/nvmeof.test.yml"),
}
PYTHON_LINTERS = ("mypy==2.4.1", "ruff==0.17.5")
VENV = "/build/venv"
NOT_SOURCES = (".git", "__pycache__")
MAINTAINER_SCRIPTS = (".preinst", ".postinst", ".prerm", ".postrm")
OUTPUTS = ("build", "target")


def _sources() -> Iterator[Path]:
    for parent, directories, files in os.walk(cache.CHECKOUT):
        skipped = NOT_SOURCES + (OUTPUTS if Path(parent) == cache.CHECKOUT else ())
        directories[:] = [name for name in directories if name not in skipped]
        yield from (Path(parent, name) for name in files)


def _scripts(suffix: str, interpreters: tuple[bytes, ...]) -> list[str]:
    def matches(file: Path) -> bool:
        if file.suffix not in ("", *MAINTAINER_SCRIPTS) or not file.is_file():
            return file.suffix == suffix
        with file.open("rb") as script:
            first_line = script.readline(100).rstrip()
        return first_line.startswith(b"#!") and first_line.endswith(interpreters)

    return sorted(str(file.relative_to(cache.CHECKOUT)) for file in _sources() if matches(file))


def shell_files() -> list[str]:
    return _scripts(".sh", (b"/sh", b"bash"))


def python_files() -> list[str]:
    return _scripts(".py", (b"python3",))


def rustfmt(*options: str) -> list[list[str]]:
    return [["cargo", "fmt", "--all", "--", *options], ["rustfmt", *options, *KERNEL_CRATES]]


def ruff(*arguments: str) -> list[str]:
    return [f"{VENV}/bin/ruff", *arguments, *python_files()]


def mypy() -> list[str]:
    return [f"{VENV}/bin/mypy", "--scripts-are-modules", *python_files()]


def python_sandbox() -> Sandbox:
    """The build root with ruff and mypy, which come from PyPI as Debian has no ruff."""
    venv = cache.CACHE / f"venv-{cache.key(buildroot.SUITE, *PYTHON_LINTERS)}"
    sandbox = buildroot.sandbox().with_binds({VENV: cache.directory(venv)})
    stamp = cache.Stamp(venv)
    with cache.locked(venv):
        if stamp.read() is None:
            script = f'python3 -m venv --clear {VENV}; {VENV}/bin/pip install "$@"'
            sandbox.step(
                "installing ruff and mypy",
                ["sh", "-ec", script, "sh", *PYTHON_LINTERS],
                cache.beside(venv, "log"),
            )
            stamp.write(" ".join(PYTHON_LINTERS))
    return sandbox
