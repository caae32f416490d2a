"""`preprocess-mmdata`, with the flags of Megatron's script."""

from collections.abc import Sequence

from data_pipeline.cli.flags import add_read_flag, eod_of, new_parser, positive, reporting, say_written
from data_pipeline.errors import UserError
from data_pipeline.megatron_tools.tokenizer_flags import add_tokenizer_flags


def preprocess_mmdata(arguments: Sequence[str]) -> None:
    parser = new_parser("preprocess-mmdata", "Writes PREFIX.bin and .idx, with a text and an image in each document.")
    add = parser.add_argument
    add("--input", required=True, metavar="FILE", help="JSON Lines or CSV, with `text` and `file_name` or `image`")
    add("--input-image", required=True, metavar="FOLDER", help="what those names are relative to")
    add("--output-prefix", required=True, metavar="PREFIX")
    add("--append-eod", action="store_true", help="cut each text to --pad-length, and fill it up with the EOD token")
    add("--pad-length", type=positive, metavar="N", help="needed with --append-eod")
    add("--follow-links", action="store_true", help="take images through links that lead out of the folder")
    add_read_flag(parser)
    add_tokenizer_flags(parser)
    add = parser.add_argument_group("accepted, with no effect").add_argument
    add("--split-sentences", "--keep-newlines", action="store_true")
    add("--workers", "--log-interval", "--lang", metavar="VALUE")
    flags = parser.parse_args(arguments)
    if flags.append_eod and not flags.pad_length:
        raise UserError("--append-eod needs --pad-length.")

    from data_pipeline.megatron_tools.mmdata import media_source, write_pairs
    from data_pipeline.megatron_tools.tokenizer import build_tokenizer

    with reporting():
        source = media_source(flags.input, flags.input_image, flags.read, follow_links=flags.follow_links)
        tokenizer = build_tokenizer(flags)
        length = None if eod_of(flags, tokenizer) is None else flags.pad_length
        say_written([write_pairs(source, tokenizer, flags.output_prefix, length)])
