# SPDX-License-Identifier: GPL-2.0
"""A run's three files: JSON, Markdown and SVG."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from testbed import cache
from testbed.report import Failure, say

from . import plan, plot, scale
from .cells import Cells

Work = TypeVar("Work", plan.Row, plan.Mix, plan.Layout, scale.Step)


class Report:
    def __init__(self, json_file: Path) -> None:
        self.document: dict[str, object] = {}
        self.panels: list[plot.Panel] = []
        self._sections: list[str] = []
        stem = json_file.name.removesuffix(".json")
        self._files = [json_file, *(json_file.parent / f"{stem}.{end}" for end in ("md", "svg"))]
        cache.directory(json_file.parent)
        for file in self._files:
            if file.is_dir():
                raise Failure(f"{file} is a directory")

    def add_table(self, caption: str, table: str) -> None:
        self._sections.append(f"{caption}\n\n{table}\n")
        print(self._sections[-1], flush=True)

    def add_samples(self, key: str, results: Mapping[Work, Cells]) -> None:
        self.document[key] = {
            work.name: {
                "work": asdict(work),
                "contenders": {who.name: cell.as_json() for who, cell in cells.items()},
            }
            for work, cells in results.items()
        }

    def save(self) -> None:
        """Write what there is so far, so that a later part's failure loses none of it."""
        document = json.dumps(self.document, indent=1) + "\n"
        texts = (document, "\n".join(self._sections), plot.svg(self.panels))
        for file, text in zip(self._files, texts, strict=True):
            try:
                file.write_text(text, "utf-8")
            except OSError as error:
                raise Failure(f"cannot write {file}: {error.strerror}") from error
        say(f"wrote {', '.join(map(str, self._files))}")
