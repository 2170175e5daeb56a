# SPDX-License-Identifier: GPL-2.0
"""The results as an SVG of horizontal bars. Each group is drawn relative to C's defaults."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from xml.sax.saxutils import escape

from . import plan
from .cells import Cell, Cells, best_c

WIDTH = 860
LEFT = 190
# The length of C's default bar, and the longest that any is drawn.
UNIT = 400
LONGEST = 500
BAR = 13
GAP = 12
COLOURS = {"C default": "#999999", "C best": "#0072b2", "Rust": "#d55e00"}


@dataclass(frozen=True)
class Group:
    name: str
    values: Mapping[str, float]
    # The most that Rust's value may be.
    goal: float | None = None


@dataclass(frozen=True)
class Panel:
    title: str
    groups: Sequence[Group]


def group(name: str, cells: Cells, figure: str, goal: plan.Goal | None = None) -> Group:
    chosen: dict[str, Cell | None] = {
        "C default": cells.get(plan.C_DEFAULT),
        "C best": best_c(cells, figure) if sum(who.driver == "c" for who in cells) > 1 else None,
        "Rust": cells.get(plan.RUST),
    }
    values = {who: cell.median(figure) for who, cell in chosen.items() if cell and cell.has(figure)}
    shares = {"C default": goal.default, "C best": goal.best} if goal else {}
    limits = [share * values[who] for who, share in shares.items() if who in values]
    return Group(name, values, min(limits, default=None))


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR - 2}" fill="{colour}"/>'


def _mark(x: float, y: float) -> str:
    return f'<rect x="{x - 1:.1f}" y="{y - 1}" width="2" height="{BAR}" fill="black"/>'


def _bars(group: Group, top: int) -> Iterator[str]:
    default = group.values.get("C default")
    scale = UNIT / max(default or 0, max(group.values.values()) * UNIT / LONGEST, 1e-9)
    middle = top + BAR * len(group.values) / 2 + 3
    yield _text(LEFT - 10, middle, group.name, 'text-anchor="end"')
    for index, (who, value) in enumerate(group.values.items()):
        y, end = top + index * BAR, max(value, 0) * scale
        yield _bar(LEFT, y, end, COLOURS[who])
        if who == "Rust" and group.goal:
            yield _mark(LEFT + group.goal * scale, y)
            end = max(end, group.goal * scale)
        share = f" ({value / default:.2f})" if default and who != "C default" else ""
        yield _text(LEFT + end + 6, y + BAR - 3, f"{value:,.0f}{share}", 'font-size="11"')


def svg(panels: Sequence[Panel]) -> str:
    parts = []
    for index, (who, colour) in enumerate(COLOURS.items()):
        x = LEFT + 110 * index
        parts += [_bar(x, 14, 18, colour), _text(x + 24, 24, who)]
    if any(group.goal for panel in panels for group in panel.groups):
        parts += [_mark(LEFT + 330, 14), _text(LEFT + 338, 24, "Rust's target")]
    top = 36
    for panel in panels:
        if groups := [group for group in panel.groups if group.values]:
            parts.append(_text(12, top + 20, panel.title, 'font-size="14" font-weight="bold"'))
            top += 34
            for each in groups:
                parts += _bars(each, top)
                top += BAR * len(each.values) + GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" '
            f'viewBox="0 0 {WIDTH} {top}" font-family="sans-serif" font-size="12">',
            f'<rect width="{WIDTH}" height="{top}" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
