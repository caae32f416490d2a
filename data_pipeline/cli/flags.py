"""What the commands that take Megatron's flags share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from data_pipeline.cli.terminal import say, showing_progress
from data_pipeline.errors import UserError
from data_pipeline.progress import counted

if TYPE_CHECKING:
    from data_pipeline.megatron_tools.output import WrittenDataset
    from data_pipeline.tokenization.megatron import MegatronTokenizer


def new_parser(command: str, description: str) -> ArgumentParser:
    return ArgumentParser(f"data-pipeline {command}", "%(prog)s --input ... --output-prefix ... [flags]", description)


def add_read_flag(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--read", nargs="+", action="extend", default=[], metavar="SETTING=VALUE", help="such as encoding=utf-16")


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"expected a whole number from 1, not '{text}'")
    return int(text)


@contextmanager
def reporting() -> Iterator[None]:
    from data_pipeline.megatron_tools.inputs import in_flags

    try:
        with showing_progress():
            yield
    except UserError as error:
        raise UserError(in_flags(str(error))) from error


def say_written(datasets: list["WrittenDataset"]) -> None:
    for dataset in datasets:
        counts = {"document": dataset.documents, "sequence": dataset.sequences, "token": dataset.tokens}
        amounts = [counted(count, noun) for noun, count in counts.items()]
        say(f"{dataset.prefix}.bin and .idx: {', '.join(amounts)}")


def eod_of(flags: Namespace, tokenizer: "MegatronTokenizer") -> int | None:
    """None without `--append-eod`."""
    if flags.append_eod and tokenizer.spec.eod is None:
        raise UserError(f"--append-eod: {flags.tokenizer_model} has neither an EOS nor a SEP token.")
    return tokenizer.spec.eod if flags.append_eod else None
