"""`preprocess`, `preprocess-nmt` and `merge`, with the flags of Megatron's scripts."""

import os
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence

from data_pipeline.cli.flags import add_read_flag, eod_of, new_parser, positive, reporting, say_written
from data_pipeline.errors import UserError
from data_pipeline.execution.cluster import Cluster
from data_pipeline.execution.shards import Workers
from data_pipeline.megatron_tools.tokenizer_flags import add_tokenizer_flags
from data_pipeline.progress import counted


def preprocess(arguments: Sequence[str]) -> None:
    parser = new_parser("preprocess", "Writes PREFIX_KEY_document.bin and .idx for each key.")
    add = parser.add_argument
    add("--input", required=True, metavar="PATH", help="a file, folder, quoted glob or URL")
    add("--output-prefix", required=True, metavar="PREFIX")
    add("--json-keys", nargs="+", default=["text"], metavar="KEY", help="fields or columns; default: text")
    add("--append-eod", action="store_true", help="end each document with the EOD token")
    add("--split-sentences", action="store_true", help="a sequence for each sentence, in PREFIX_KEY_sentence")
    add("--keep-newlines", action="store_true", help="a sentence keeps the white space after it")
    add("--lang", default="english", help="of the sentence splitter; default: english")
    add("--partitions", type=positive, default=1, metavar="N", help="order the documents as if dealt to N files")
    add("--keep-sequential-samples", action="store_true", help="keep the input's order in spite of --partitions")
    add("--find-optimal-num-workers", action="store_true", help=SUPPRESS)
    add("--workers-to-check", "--max-documents", nargs="+", help=SUPPRESS)
    flags = _parse(parser, arguments)
    if flags.find_optimal_num_workers:
        raise UserError("--find-optimal-num-workers is not supported. Leave out --workers to use one for each core.")

    from data_pipeline.megatron_tools import preprocess as tool
    from data_pipeline.megatron_tools.encoding import Recipe
    from data_pipeline.megatron_tools.inputs import parts_of, source_of
    from data_pipeline.megatron_tools.sentences import load_punkt
    from data_pipeline.megatron_tools.tokenizer import build_tokenizer

    with reporting():
        parts = parts_of(source_of(flags.input, flags.read))
        level = "sentence" if flags.split_sentences else "document"
        jobs = [
            tool.Job(f"{flags.output_prefix}_{key}_{level}", source_of(flags.input, flags.read, text_field=key), parts)
            for key in dict.fromkeys(flags.json_keys)
        ]
        punkt = load_punkt(flags.lang, flags.keep_newlines) if flags.split_sentences else None
        tokenizer = build_tokenizer(flags)
        hands = 1 if flags.keep_sequential_samples else flags.partitions
        recipe = Recipe(tokenizer, eod_of(flags, tokenizer), punkt, hands)
        say_written(tool.preprocess(jobs, recipe, _workers(flags)))


def preprocess_nmt(arguments: Sequence[str]) -> None:
    parser = new_parser("preprocess-nmt", "Writes PREFIX.bin and .idx for each file, with a sequence for each line.")
    parser.add_argument("--input", required=True, nargs="+", metavar="FILE", help="plain text; several must be aligned")
    parser.add_argument("--output-prefix", required=True, nargs="+", metavar="PREFIX", help="one for each --input")
    flags = _parse(parser, arguments)
    if len(flags.input) != len(flags.output_prefix):
        raise UserError(f"Give one --output-prefix for each of the {counted(len(flags.input), 'input')}.")

    from data_pipeline.megatron_tools import preprocess as tool
    from data_pipeline.megatron_tools.encoding import Recipe
    from data_pipeline.megatron_tools.inputs import parts_of, source_of
    from data_pipeline.megatron_tools.tokenizer import build_tokenizer

    with reporting():
        # Listed as JSON Lines, a file is cut into parts at its line ends whatever its name.
        sources = [source_of(path, flags.read, format="jsonl") for path in flags.input]
        jobs = [
            tool.Job(prefix, source, parts_of(source))
            for prefix, source in zip(flags.output_prefix, sources, strict=True)
        ]
        tool.check_aligned(jobs)
        say_written(tool.preprocess(jobs, Recipe(build_tokenizer(flags), by_line=True), _workers(flags)))


def merge(arguments: Sequence[str]) -> None:
    parser = new_parser("merge", "Joins the datasets of a folder, in the order of their names, as PREFIX.bin and .idx.")
    parser.add_argument("--input", required=True, metavar="FOLDER")
    parser.add_argument("--output-prefix", required=True, metavar="PREFIX")
    parser.add_argument("--multimodal", action="store_true", help="the datasets record a mode for each sequence")
    flags = parser.parse_args(arguments)

    from data_pipeline.megatron_tools import merge as tool

    with reporting():
        say_written([tool.merge(flags.input, flags.output_prefix, multimodal=flags.multimodal)])


def _parse(parser: ArgumentParser, arguments: Sequence[str]) -> Namespace:
    """Parses the arguments, after adding the flags that both tokenizing commands take."""
    add_read_flag(parser)
    add = parser.add_argument
    add("--workers", type=positive, metavar="N", help="default: one for each core")
    add("--ray-address", metavar="ADDRESS", help="run on all of this Ray cluster")
    add("--cpus-per-ray-worker", type=positive, metavar="N", help="run on Ray, with N cores for each task")
    add("--log-interval", type=int, metavar="N", help="accepted; progress is shown by time")
    add_tokenizer_flags(parser)
    return parser.parse_args(arguments)


def _workers(flags: Namespace) -> Workers:
    if flags.ray_address or flags.cpus_per_ray_worker:
        return Workers(cluster=Cluster(flags.ray_address, flags.cpus_per_ray_worker or 1))
    if flags.workers:  # For an input that is not worth a pool, or cannot be divided.
        os.environ["RAYON_NUM_THREADS"] = str(flags.workers)
    return Workers(flags.workers)
