"""The quality rules and near-duplicate removal, beside datatrove with its default settings and English tokenizer.

`compare` times both. To see how often their verdicts agree, for each folder inside FOLDER:

    python -m benchmarks.curation FOLDER
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from pathlib import Path

import loky
import xxhash

from benchmarks.comparison import Comparison
from benchmarks.processes import measure, write_project
from benchmarks.texts import texts_of

CORES = loky.cpu_count()
PRESETS = ("gopher_quality", "gopher_repetition", "c4")
JOBS = {"Three quality presets": PRESETS, "Near duplicates": ("near_duplicates",)}
MOST_CHARACTERS = 35_000_000
COPY_EVERY = 10


def compare(corpus: str, folder: Path) -> Iterator[Comparison]:
    """Whole processes, from JSON Lines to a verdict on every document. Ours compile their loops, as on first use."""
    texts = list(texts_of(corpus))
    random.Random(0).shuffle(texts)
    del texts[sum(total <= MOST_CHARACTERS for total in accumulate(map(len, texts))) :]
    texts += [f"{text} Copy {number}." for number, text in enumerate(texts[::COPY_EVERY])]
    random.Random(0).shuffle(texts)
    (folder / "raw").mkdir()
    for core in range(CORES):
        lines = (json.dumps({"text": text}) + "\n" for text in texts[core::CORES])
        (folder / f"raw/{core}.jsonl").write_text("".join(lines))
    size = f"{len(texts):,} documents, {sum(len(text.encode()) for text in texts) / 1e6:.0f} MB"
    for job, steps in JOBS.items():
        write_project(folder, output=steps[0], scoring=None, curation=dict.fromkeys(steps, True))
        start = "env", f"NUMBA_CACHE_DIR={folder}/compiled-{steps[0]}", sys.executable, "-c"
        theirs, own = (
            measure(*start, f"from benchmarks.curation import *; {call}", folder=folder)
            for call in (f"datatrove({steps!r})", "ours()")
        )
        yield Comparison(job, size, "datatrove", theirs.seconds, own.seconds)


def ours() -> None:
    from data_pipeline.config.load import load_settings
    from data_pipeline.stages import chain
    from data_pipeline.stages.build import open_build

    with open_build(load_settings("pipeline.yaml"), "web") as build:
        chain.curate(build)


def datatrove(steps: tuple[str, ...]) -> None:
    """It writes no documents."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup
    from datatrove.pipeline.readers import JsonlReader

    def run(*pipeline: object, tasks: int = CORES) -> None:
        logs = tempfile.mkdtemp(dir=".")
        LocalPipelineExecutor(list(pipeline), tasks, min(tasks, CORES), logs, start_method="fork").run()

    if steps == PRESETS:
        run(JsonlReader("raw"), *their_filters().values())
        return
    signing = dedup.MinhashDedupSignature("signatures")
    signing._hash_func = hash_of
    run(JsonlReader("raw"), signing)
    run(dedup.MinhashDedupBuckets("signatures", "pairs"), tasks=dedup.MinhashConfig().num_buckets)
    run(dedup.MinhashDedupCluster("pairs", "removals"), tasks=1)
    run(JsonlReader("raw"), dedup.MinhashDedupFilter("removals"))


def hash_of(shingle: str) -> int:
    """datatrove's default hash. Its own wrapper passes a str, which xxhash 4 refuses."""
    return xxhash.xxh64_intdigest(shingle.encode())


def their_filters() -> dict[str, object]:
    from datatrove.pipeline.filters import C4QualityFilter, GopherQualityFilter, GopherRepetitionFilter

    return dict(zip(PRESETS, (GopherQualityFilter(), GopherRepetitionFilter(), C4QualityFilter()), strict=True))


def their_verdicts(text: str) -> dict[str, str | None]:
    from datatrove.data import Document

    verdicts = {name: step.filter(Document(text, "")) for name, step in their_filters().items()}
    return {name: None if verdict is True else verdict[1] for name, verdict in verdicts.items()}


def our_verdicts(texts: list[str], preset: str, **settings: object) -> list[str | None]:
    from data_pipeline.config.curation import Curation
    from data_pipeline.curation import language, quality, rules

    signals = getattr(quality, preset)(texts)
    identified = language.languages(texts)
    for name in identified.column_names:
        signals = signals.append_column(name, identified[name])
    applied = list(rules.rules(signals, Curation.model_validate({preset: settings})))
    return [next((rule.name for rule in applied if rule.broken[row]), None) for row in range(len(texts))]


def decisions(corpus: str) -> None:
    causes: Counter[tuple[str, str, str]] = Counter()
    print("folder, preset: documents; dropped by datatrove, by us with `languages: null`, by default; agreement")
    with ProcessPoolExecutor(CORES) as pool:
        for folder in sorted(path for path in Path(corpus).iterdir() if path.is_dir()):
            texts = [text for text in texts_of(str(folder)) if text.strip()]
            verdicts = list(pool.map(their_verdicts, texts, chunksize=20))
            for preset in PRESETS:
                theirs, usual = [verdict[preset] for verdict in verdicts], our_verdicts(texts, preset)
                alike = usual if preset == "gopher_repetition" else our_verdicts(texts, preset, languages=None)
                differing = [(a, b) for a, b in zip(theirs, alike, strict=True) if bool(a) != bool(b)]
                causes.update((preset, "datatrove" if a else "us", a or b) for a, b in differing)
                dropped = "".join(f"{sum(map(bool, each)):7}" for each in (theirs, alike, usual))
                print(f"{folder.name:14}{preset:18}{len(texts):7}{dropped}{1 - len(differing) / len(texts):8.1%}")
    for (preset, side, rule), count in sorted(causes.items()):
        print(f"{preset}: {count} dropped only by {side}, for {rule}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    decisions(parser.parse_args().folder)
