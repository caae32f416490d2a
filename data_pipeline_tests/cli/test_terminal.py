import json
import logging
import os
import subprocess
import sys
import unicodedata

import pytest

from data_pipeline.cli.terminal import complain, say, say_table, showing_progress
from data_pipeline.errors import file_and_line
from data_pipeline_tests import tiny

REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
STEERING = "\u061c\u200e\u200f\u2028\u2029\udcff" + "".join(
    character
    for character in map(chr, range(0x3000))
    if character not in "\t\n"
    and (unicodedata.category(character) == "Cc" or unicodedata.bidirectional(character) in REORDERING)
)


def log(text):
    """Straight to the terminal's handler: pytest's workers cannot report a captured log with a lone surrogate."""
    with showing_progress():
        record = logging.makeLogRecord({"msg": "%s", "args": (text,), "levelno": logging.INFO})
        logging.getLogger("data_pipeline").handlers[-1].handle(record)


def table(text):
    say_table([(text, "1"), ("other", "2")], "<>")


def printed(capsys):
    return "".join(capsys.readouterr())


@pytest.mark.parametrize("show", [say, complain, log, table])
def test_nothing_steers_the_terminal(capsys, show):
    show(f"café {STEERING} 中文 עברית")
    shown = printed(capsys)
    assert set(shown).isdisjoint(STEERING)
    assert all(part in shown for part in ("café", "中文 עברית", r"\x1b", r"\u202e"))


@pytest.mark.parametrize("show", [say, complain, log, table])
@pytest.mark.parametrize("text", ["a\nError: no", "a\n  Warning: no", "Error: no", "\nError: no", "a\nUp to date."])
def test_no_line_is_forged(capsys, show, text):
    show(text)
    lines = printed(capsys).splitlines()[show is complain :]
    assert not any(line.lstrip().startswith(("Error:", "Warning:")) or line == "Up to date." for line in lines)


def test_our_own_layout_stays(capsys):
    say("\nDone.\n")
    say()
    say("\ndef f():\n\treturn 1")
    table("a\nb")
    complain("Two files:\n  a\n  b")
    expected = "\nDone.\n\n\n\n| def f():\n| \treturn 1\na\\nb   1\nother  2\nError: Two files:\n  a\n  b\n"
    assert printed(capsys) == expected


def test_a_record_is_named_on_one_line():
    assert file_and_line("a\n  b\u202e.jsonl", 0, 1) == r"a\n  b\u202e.jsonl, line 1"


def test_commands_on_an_ascii_terminal_with_an_odd_file(project):
    def command(*arguments):
        ascii_only = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
        line = [sys.executable, "-m", "data_pipeline", "--config", project.config, *arguments]
        done = subprocess.run(line, env=os.environ | ascii_only, capture_output=True, encoding="ascii")
        shown = done.stdout + done.stderr
        assert done.returncode == 0 and "\x1b" not in shown, shown
        assert not any(line.startswith("Error:") for line in shown.splitlines())
        return shown

    name, text = "é\nError: \x1b[2J.jsonl", "Un café\nError: \x1b[2J" + " très long" * 200
    project.write(name, [text, *tiny.texts(5)])
    project.configure(scoring=None)
    project.command("run")
    shown = command("inspect", "--file", name, "--line", "1")
    assert r"\xe9\nError: \x1b[2J.jsonl, line 1" in shown and r"| Un caf\xe9" in shown
    assert json.loads(command("inspect", "--file", name, "--line", "1", "--json"))["text"].startswith(text)
