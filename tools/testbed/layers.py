# SPDX-License-Identifier: GPL-2.0
"""The direction in which modules may depend on each other. Each rule yields its violations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path, PurePosixPath

from .crates import Crate, ItemPath, Mention
from .results import Result

DRIVER_ROOT = "nvmeof.rs"
# A folder of drivers/nvmeof may name itself and those with a lower number.
LAYERS = {
    "base": 1,
    "transport": 2,
    "tcp": 3,
    "rdma": 3,
    "multipath": 3,
    "association": 4,
    "controller": 5,
    "uapi": 6,
}
TOP = max(LAYERS.values()) + 1


def _is_under(path: ItemPath | None, folder: ItemPath) -> bool:
    return path is not None and path[: len(folder)] == folder


def _layer(path: ItemPath) -> int:
    """Whatever is in no folder belongs to the root, on top."""
    return LAYERS.get(path[0], TOP) if path else TOP


def stray_files(files: Iterable[str]) -> Iterator[str]:
    for file in files:
        folder = PurePosixPath(file).parts[0].removesuffix(".rs")
        if file != DRIVER_ROOT and folder not in LAYERS:
            yield f"{file} is in none of {', '.join(LAYERS)}"


def upward_paths(driver: Crate) -> Iterator[str]:
    for mention in driver.mentions:
        target, here = driver.named(mention), mention.module
        if (
            target is not None
            and not _is_under(target, here[:1])
            and _layer(target) >= _layer(here)
        ):
            yield f"{mention} is not below {here[0]}"


def foreign_impls(driver: Crate) -> Iterator[str]:
    for impl in driver.impls:
        origin = driver.origin(impl)
        if origin is not None and origin[:1] != impl.module[:1]:
            yield f"{impl} is defined in {'::'.join(origin) or DRIVER_ROOT}"


def _cycles_in(edges: dict[tuple[ItemPath, ItemPath], Mention]) -> Iterator[str]:
    graph = defaultdict(list)
    for source, target in edges:
        graph[target].append(source)
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1]
        else:
            return
        steps = list(pairwise(cycle))
        names = " -> ".join("::".join(module) or "crate" for module in cycle)
        yield "\n    ".join([names, *(str(edges[step]) for step in steps)])
        # Break this one, to find the next.
        source, target = steps[0]
        graph[target].remove(source)


def cycles(crate: Crate) -> Iterator[str]:
    """Among the files, and among the folders at each depth."""
    uses = []
    for mention in crate.mentions:
        user, origin = crate.file_module(mention.module), crate.origin(mention)
        if origin is not None and not (mention.is_reexport and _is_under(origin, user)):
            uses.append((user, crate.file_module(origin), mention))
    deepest = max((len(module) for use in uses for module in use[:2]), default=0)
    found: dict[str, None] = {}
    for depth in range(1, deepest + 1):
        edges: dict[tuple[ItemPath, ItemPath], Mention] = {}
        for user, origin, mention in uses:
            if user[:depth] != origin[:depth]:
                edges.setdefault((user[:depth], origin[:depth]), mention)
        found |= dict.fromkeys(_cycles_in(edges))
    yield from found


def _outsiders(crate: Crate, folder: ItemPath) -> Iterator[Mention]:
    """The paths outside `folder` that lead into it, directly or through a re-export."""
    for mention in crate.mentions:
        targets = (crate.named(mention), crate.origin(mention))
        if not _is_under(mention.module, folder) and any(_is_under(t, folder) for t in targets):
            yield mention


def users_of_nvme(kernel_ext: Crate) -> Iterator[str]:
    mentions = _outsiders(kernel_ext, ("nvme",))
    return (str(mention) for mention in mentions if not _is_under(mention.module, ("net", "tls")))


def users_of_host(proto: Crate) -> Iterator[str]:
    """Re-exports and the `compat` module keep the crate's older public names."""
    for mention in _outsiders(proto, ("host",)):
        if not (mention.is_reexport or _is_under(mention.module, ("compat",))):
            yield str(mention)


def check(checkout: Path) -> Iterator[Result]:
    folder = checkout / "drivers/nvmeof"
    files = sorted(str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())
    driver = Crate.load(folder / DRIVER_ROOT)
    kernel_ext = Crate.load(checkout / "rust/kernel_ext/lib.rs")
    proto = Crate.load(checkout / "rust/proto/lib.rs")
    for name, violations in {
        "each file of the driver is in a layer": stray_files(files),
        "the driver's paths point down": upward_paths(driver),
        "an inherent impl is in its type's folder": foreign_impls(driver),
        "kernel_ext has no import cycle": cycles(kernel_ext),
        "in kernel_ext only net::tls names nvme": users_of_nvme(kernel_ext),
        "in proto only re-exports name host": users_of_host(proto),
    }.items():
        detail = "\n".join(violations)
        yield Result(name, not detail, detail)
