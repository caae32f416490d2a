"""Two small sources of real text that every Python installation has: its documentation topics and its library."""

import ast
import json
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

# Each source then takes about half a minute to score on two cores.
CHARACTERS = 220_000
DEFINITIONS_PER_MODULE = 3
LONGEST = 12_000


def write_demo_sources(folder: Path) -> list[Path]:
    """Returns the files written. One that exists is left alone."""
    written = []
    for path, records in ((folder / "docs/topics.jsonl", _topics()), (folder / "code/library.jsonl", _definitions())):
        if path.exists():
            continue
        lines, room = [], CHARACTERS
        for name, text in records:
            if len(text) <= LONGEST:
                lines.append(json.dumps({"id": name, "text": text}) + "\n")
                room -= len(text)
            if room <= 0:
                break
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(lines))
        written.append(path)
    return written


def _topics() -> Iterator[tuple[str, str]]:
    """A document for each section. Topics share some sections, which gives real duplicates."""
    from pydoc_data.topics import topics

    for topic, text in sorted(topics.items()):
        for number, section in enumerate(re.split(r"\n\n+(?=[^\n]+\n[=\-*~]{4,}\n)", text)):
            yield f"{topic}/{number}", section


def _definitions() -> Iterator[tuple[str, str]]:
    """A document for each of a module's first functions and classes."""
    for module in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        source = module.read_text(encoding="utf-8", errors="replace")
        lines = source.split("\n")
        nodes = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        for node in nodes[:DEFINITIONS_PER_MODULE]:
            yield f"{module.stem}.{node.name}", "\n".join(lines[node.lineno - 1 : node.end_lineno]) + "\n"
