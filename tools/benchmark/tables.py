# SPDX-License-Identifier: GPL-2.0
"""The results as Markdown, aligned so that it also reads well on a terminal."""

import statistics
from collections.abc import Sequence

from . import plan, scale, steering
from .cells import Cell, Cells, Mixes, Results, best_c, ratio

DETAILS = {
    "packets_sent": "Packets out",
    "packets_received": "Packets in",
    "wake_ups": "Wake-ups",
    "interrupts": "Interrupts",
    "context_switches": "Switches",
    "string_repeats": "`rep` rounds",
    "user_instructions": "User instr.",
}
NOTHING = "-"
# The host tells user from system time at its ticks, and less time than this has too few of them.
LEAST_SAMPLED_NS = 200_000_000


def _markdown(lines: Sequence[Sequence[str]], text_columns: int) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * (width - 1) + "-:"[index >= text_columns] for index, width in enumerate(widths)]

    def line(texts: Sequence[str]) -> str:
        padded = (
            text.ljust(width) if index < text_columns else text.rjust(width)
            for index, (text, width) in enumerate(zip(texts, widths, strict=True))
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [lines[0], rule, *lines[1:]]))


def _median(cell: Cell | None, figure: str, decimals: int = 0) -> str:
    if not (cell and cell.has(figure)):
        return NOTHING
    return f"{round(cell.median(figure), decimals) or 0:,.{decimals}f}"


def _with_spread(cell: Cell | None, figure: str = "instructions") -> str:
    several = cell and len(cell.values(figure)) > 1
    return _median(cell, figure) + (f" ±{cell.spread(figure):.1%}" if cell and several else "")


def _number(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.2f}"


def verdict(*checks: tuple[float | None, float]) -> str:
    """Whether each value is at most its limit. With one unknown, a miss is all that is certain."""
    if any(value is not None and value > limit for value, limit in checks):
        return "missed"
    return "met" if checks and all(value is not None for value, _ in checks) else NOTHING


def headline(results: Results) -> str:
    lines = [["Work", "`null_blk`", "C default", "C best", "Rust", "Rust / default", "Rust / best"]]
    lines[0] += ["Targets", "Result"]
    for row, cells in results.items():
        floor, default, rust = (cells.get(who) for who in (plan.FLOOR, plan.C_DEFAULT, plan.RUST))
        best = best_c(cells)
        ratios = ratio(rust, default), ratio(rust, best)
        limits = (row.goal.default, row.goal.best) if row.goal else ()
        lines.append(
            [
                f"`{row.name}`",
                *map(_with_spread, (floor, default, best, rust)),
                *map(_number, ratios),
                ", ".join(map(_number, limits)) or NOTHING,
                verdict(*zip(ratios, limits, strict=False)),
            ]
        )
    return _markdown(lines, 1)


def _per_contender(subject: str, cells_of: dict[str, Cells], headings: dict[str, str]) -> str:
    """A line for each subject and contender, with a column for each figure in `headings`."""
    lines = [[subject, "Contender", "Instructions", *headings.values()]]
    for name, cells in cells_of.items():
        for who, cell in cells.items():
            figures = (_median(cell, figure, 2) for figure in headings)
            lines.append([f"`{name}`", f"`{who.name}`", _with_spread(cell), *figures])
    return _markdown(lines, 2)


def details(results: Results) -> str:
    return _per_contender("Work", {row.name: cells for row, cells in results.items()}, DETAILS)


def posts(results: Results) -> str:
    lines = [["Work", "C sends", "C receives", "Rust sends", "Rust receives", "Rust / C"]]
    lines[0] += ["Target", "Result"]
    for row, cells in results.items():
        if row.transport == "rdma":
            default, rust = cells.get(plan.C_DEFAULT), cells.get(plan.RUST)
            share = ratio(rust, default, "posts")
            kinds = ("send_posts", "receive_posts")
            line = [_median(cell, kind, 3) for cell in (default, rust) for kind in kinds]
            line += [_number(share), _number(plan.POSTS_GOAL), verdict((share, plan.POSTS_GOAL))]
            lines.append([f"`{row.name}`", *line])
    return _markdown(lines, 1)


def isolation(mixes: Mixes, judged: bool = True) -> str:
    lines = [["Work", "Contender", "I/Os", "P50, µs", "P99, µs", "Writers, MiB/s", "Idle class"]]
    lines[0] += ["P99 / default", "Writers / default", *["Result"] * judged]
    for mix, cells in mixes.items():
        for who, cell in cells.items():
            default = cells.get(plan.C_DEFAULT)
            p99, moved = (ratio(cell, default, name) for name in ("p99_us", "writers_mib_s"))
            lost = None if moved is None else -moved
            result = verdict((p99, plan.P99_GOAL), (lost, -plan.THROUGHPUT_GOAL))
            lines.append(
                [
                    f"`{mix.name}`",
                    f"`{who.name}`",
                    *(_median(cell, figure) for figure in ("ios", "p50_us", "p99_us")),
                    _median(cell, "writers_mib_s", 1),
                    f"{cell.median('idle_share'):.0%}" if "idle" in mix.writers else NOTHING,
                    _number(p99),
                    _number(moved),
                    *[result if who == plan.RUST else NOTHING] * judged,
                ]
            )
    return _markdown(lines, 2)


def layouts(results: steering.Layouts) -> str:
    headings = {
        "remote_wake_ups": "Remote wake-ups",
        "remote_completions": "Remote ends",
        "ipis": "IPIs",
    }
    cells_of = {layout.name: cells for layout, cells in results.items()}
    return _per_contender("Layout", cells_of, headings)


def gathering(cells: Cells) -> str:
    lines = [["Contender", "P50", "P99", "Longest"]]
    for contender, cell in cells.items():
        figures = (_median(cell, figure, 0) for figure in ("p50_us", "p99_us", "max_us"))
        lines.append([f"`{contender.name}`", *figures])
    return _markdown(lines, 1)


def idle(cells: Cells) -> str:
    default, rust = cells.get(plan.C_DEFAULT), cells.get(plan.RUST)
    line = [_median(cell, "context_switches", 2) for cell in (default, rust)]
    line.append(_number(ratio(rust, default, "context_switches")))
    return _markdown([["C", "Rust", "Rust / C"], line], 0)


def growth(results: scale.Scale) -> str:
    drivers = (plan.C_DEFAULT, plan.RUST)
    lines = [["For each", "Figure", "C, few", "C, many", "Rust, few", "Rust, many", "C growth"]]
    lines[0] += ["Rust growth", "Result"]
    for few, many in (scale.CONTROLLERS, scale.NAMESPACES):
        for figure, title in (("instructions", "Instructions to connect"), ("kib", "KiB")):
            pairs = [(results[few].get(who), results[many].get(who)) for who in drivers]
            in_c, in_rust = (ratio(large, small, figure) for small, large in pairs)
            line = [f"{few.kind.capitalize()}, of {few.count:,} and {many.count:,}", title]
            line += [_median(cell, figure) for pair in pairs for cell in pair]
            line += [_number(in_c), _number(in_rust), verdict((in_rust, plan.GROWTH_GOAL))]
            lines.append(line)
    return _markdown(lines, 2)


def queue_memory(results: scale.Scale) -> str:
    default, rust = (results[scale.QUEUES].get(who) for who in (plan.C_DEFAULT, plan.RUST))
    share = ratio(rust, default, "kib")
    line = [_median(default, "kib"), _median(rust, "kib"), _number(share), verdict((share, 1))]
    return _markdown([["C", "Rust", "Rust / C", "Result"], line], 0)


def hardware(results: Results) -> str:
    lines = [["Work", "Contender", "IOPS", "P50, µs", "P99, µs", "P99.9, µs", "Cycles per I/O"]]
    lines[0].append("Cycles / default")
    for row, cells in results.items():
        for who, cell in cells.items():
            line = [f"`{row.name}`", f"`{who.name}`", _with_spread(cell, "iops")]
            line += [_median(cell, figure, 1) for figure in ("p50_us", "p99_us", "p99.9_us")]
            share = ratio(cell, cells.get(plan.C_DEFAULT), "cycles")
            lines.append([*line, _with_spread(cell, "cycles"), _number(share)])
    return _markdown(lines, 2)


def profile(cell: Cell, count: int) -> str:
    functions = cell.profile()
    total = sum(functions.values())
    top = list(functions.items())[:count]
    return "\n".join(f"{cost:10,.0f} {cost / total:6.1%}  {name}" for name, cost in top)


def _ratio_by_round(cell: Cell | None, baseline: Cell | None) -> str:
    if not (cell and baseline):
        return NOTHING
    pairs = zip(cell.values("cpu_ns"), baseline.values("cpu_ns"), strict=True)
    ratios = [ours / theirs for ours, theirs in pairs]
    if len(ratios) == 1:
        return _number(ratios[0])
    low, median, high = map(_number, statistics.quantiles(ratios, method="inclusive"))
    return f"{median} ({low} to {high})"


def cpu_time(results: Results) -> str:
    lines = [["Work", "`null_blk`", "C default", "C best", "Rust", "Rust / default", "Rust / best"]]
    for row, cells in results.items():
        floor, default, rust = (cells.get(who) for who in (plan.FLOOR, plan.C_DEFAULT, plan.RUST))
        best = best_c(cells, "cpu_ns")
        times = (_median(cell, "cpu_ns") for cell in (floor, default, best, rust))
        ratios = _ratio_by_round(rust, default), _ratio_by_round(rust, best)
        lines.append([f"`{row.name}`", *times, *ratios])
    return _markdown(lines, 1)


def cpu_time_details(results: Results) -> str:
    counts = ("packets_sent", "packets_received", "interrupts", "context_switches")
    lines = [
        ["Work", "Contender", "CPU ns", "In the host's kernel", *map(DETAILS.__getitem__, counts)]
    ]
    for row, cells in results.items():
        for who, cell in cells.items():
            user, system = (sum(cell.values(figure)) for figure in ("user_ns", "system_ns"))
            is_known = (user + system) * row.ios >= LEAST_SAMPLED_NS
            share = f"{system / (user + system):.0%}" if is_known else NOTHING
            figures = (_median(cell, figure, 2) for figure in counts)
            cost = _with_spread(cell, "cpu_ns")
            lines.append([f"`{row.name}`", f"`{who.name}`", cost, share, *figures])
    return _markdown(lines, 2)
