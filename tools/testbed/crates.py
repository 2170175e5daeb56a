# SPDX-License-Identifier: GPL-2.0
"""Which of its own modules each file of a Rust crate names, read from the source.

Every `cfg` counts as true. Macros are not expanded, so their paths count where they are written.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

# A path from the crate's root, without `crate`.
ItemPath = tuple[str, ...]

TOKEN = re.compile(
    r"""
    (?P<ignored> //[^\n]* | /\*.*?\*/
        | \b[bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])' )
    | '?\w+ | :: | -> | \S
    """,
    re.VERBOSE | re.DOTALL,
)
# `impl` starts an item only after one of these; anywhere else it starts a type.
BEFORE_AN_ITEM = ("", "{", "}", ";", "]", "unsafe")


@dataclass(frozen=True)
class Mention:
    """A path as it is written in a module."""

    file: str
    line: int
    module: ItemPath
    segments: tuple[str, ...]
    is_reexport: bool = False

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {'::'.join(self.segments)}"


@dataclass
class _Module:
    file: str
    # What each name that `use` brings in stands for.
    imports: dict[str, tuple[str, ...]] = field(default_factory=dict)
    globs: list[tuple[str, ...]] = field(default_factory=list)
    types: set[str] = field(default_factory=set)


class _Tokens:
    def __init__(self, text: str) -> None:
        self._words: list[str] = []
        self._lines: list[int] = []
        self._next = 0
        line, counted = 1, 0
        for token in TOKEN.finditer(text):
            if not token["ignored"]:
                line, counted = line + text.count("\n", counted, token.start()), token.start()
                self._words.append(token[0])
                self._lines.append(line)

    @property
    def line(self) -> int:
        """That of the last token taken."""
        return self._lines[self._next - 1]

    def peek(self, offset: int = 0) -> str:
        index = self._next + offset
        return self._words[index] if 0 <= index < len(self._words) else ""

    def take(self) -> str:
        word = self.peek()
        self._next += bool(word)
        return word

    def accept(self, word: str) -> bool:
        return self.peek() == word and bool(self.take())

    def path(self, first: str) -> tuple[str, ...]:
        segments = [first]
        while self.peek() == "::" and self.peek(1).isidentifier():
            self.take()
            segments.append(self.take())
        return tuple(segments)

    def use_tree(self, prefix: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
        """Each path in the tree, and the name that it gets; that of a glob is `*`."""
        self.accept("::")
        if self.accept("*"):
            yield prefix, "*"
        elif self.accept("{"):
            while self.peek() and not self.accept("}"):
                yield from self.use_tree(prefix)
                self.accept(",")
        else:
            self.accept("$")
            path = prefix + self.path(self.take())
            if self.peek() == "::":
                yield from self.use_tree(path)
                return
            if prefix and path[-1] == "self":
                path = path[:-1]
            yield path, self.take() if self.accept("as") else path[-1]

    def inherent_type(self) -> tuple[str, ...]:
        """Look ahead from `impl` for its type, which is empty if a trait is implemented."""
        header, depth, offset = [], 0, 0
        while (word := self.peek(offset)) not in ("", "where") and (depth or word != "{"):
            depth += (word == "<") - (word == ">")
            if not depth and word.isidentifier() and word != "dyn":
                header.append(word)
            offset += 1
        return () if "for" in header else tuple(header)


class Crate:
    """`sources` maps file names, relative to the crate's directory, to their text."""

    def __init__(self, root: str, sources: Mapping[str, str]) -> None:
        self.mentions: list[Mention] = []
        # The type of each inherent `impl`.
        self.impls: list[Mention] = []
        self._sources = sources
        self._modules: dict[ItemPath, _Module] = {}
        self._read_module((), root, _Tokens(sources[root]))

    @classmethod
    def load(cls, root: Path) -> "Crate":
        files = (file for file in root.parent.rglob("*.rs") if file.is_file())
        return cls(
            root.name, {str(f.relative_to(root.parent)): f.read_text("utf-8") for f in files}
        )

    def named(self, mention: Mention) -> ItemPath | None:
        """The path as written, made absolute. None if it does not start in this crate."""
        return self._absolute(mention.module, mention.segments)

    def origin(self, mention: Mention) -> ItemPath | None:
        """The module that defines the item, past any imports. None if another crate does."""
        return self._origin(mention.module, mention.segments, frozenset())

    def file_module(self, module: ItemPath) -> ItemPath:
        """The module whose file holds `module`, which may be inline."""
        while module and self._modules[module[:-1]].file == self._modules[module].file:
            module = module[:-1]
        return module

    def _absolute(self, module: ItemPath, segments: tuple[str, ...]) -> ItemPath | None:
        first, *rest = segments
        if first == "crate":
            return tuple(rest)
        if first == "self":
            return (*module, *rest)
        if first == "super":
            is_last = rest[:1] != ["super"]
            return (*module[:-1], *rest) if is_last else self._absolute(module[:-1], tuple(rest))
        return (*module, *segments) if (*module, first) in self._modules else None

    def _origin(
        self, module: ItemPath, segments: tuple[str, ...], seen: frozenset[tuple[ItemPath, str]]
    ) -> ItemPath | None:
        if (path := self._absolute(module, segments)) is None:
            return self._look_up(module, segments, seen)
        depth = max(n for n in range(len(path) + 1) if path[:n] in self._modules)
        parent, rest = path[:depth], path[depth:]
        if not rest:
            return parent
        found = self._look_up(parent, rest, seen)
        return found if found is not None or rest[0] in self._modules[parent].imports else parent

    def _look_up(
        self, module: ItemPath, segments: tuple[str, ...], seen: frozenset[tuple[ItemPath, str]]
    ) -> ItemPath | None:
        """Find the first segment among the types and imports of `module`."""
        name, known = segments[0], self._modules[module]
        if (module, name) in seen:
            return None
        seen |= {(module, name)}
        if name in known.types:
            return module
        if name in known.imports:
            return self._origin(module, known.imports[name] + segments[1:], seen)
        for glob in known.globs:
            source = self._origin(module, glob, seen)
            if source is not None and (found := self._look_up(source, segments, seen)) is not None:
                return found
        return None

    def _read_file(self, path: ItemPath) -> None:
        stem = PurePosixPath(*path)
        for file in (f"{stem}.rs", f"{stem}/mod.rs"):
            if file in self._sources:
                self._read_module(path, file, _Tokens(self._sources[file]))
                return
        raise FileNotFoundError(f"module {'::'.join(path)} is not in {stem}.rs")

    def _read_module(self, path: ItemPath, file: str, tokens: _Tokens) -> None:
        """Read up to the brace that closes the module, or to the end of the file."""
        module = self._modules[path] = _Module(file)
        depth = 0
        while depth >= 0 and (word := tokens.take()):
            before, line = tokens.peek(-2), tokens.line
            depth += (word == "{") - (word == "}")
            if (
                word == "pub"
                and tokens.peek() == "("
                and tokens.peek(1) in ("in", "super", "crate")
            ):
                while tokens.take() not in (")", ""):
                    pass
            elif word == "mod" and tokens.peek().isidentifier():
                child = (*path, tokens.take())
                if tokens.accept("{"):
                    self._read_module(child, file, tokens)
                else:
                    self._read_file(child)
            elif word == "use" and tokens.peek() != "<":
                for segments, name in tokens.use_tree():
                    if name == "*":
                        module.globs.append(segments)
                    else:
                        module.imports[name] = segments
                    is_public = before in ("pub", ")")
                    self.mentions.append(Mention(file, tokens.line, path, segments, is_public))
            elif word in ("struct", "enum", "union", "trait") and tokens.peek().isidentifier():
                module.types.add(tokens.take())
            elif word == "impl" and before in BEFORE_AN_ITEM:
                if segments := tokens.inherent_type():
                    self.impls.append(Mention(file, line, path, segments))
            elif word.isidentifier() and before not in (".", "::", "fn"):
                segments = tokens.path(word)
                # A lone word in lower case may be a variable that is named like a module.
                if len(segments) > 1 or word[0].isupper() or tokens.peek() == "(":
                    self.mentions.append(Mention(file, line, path, segments))
