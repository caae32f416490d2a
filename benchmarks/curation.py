"""The quality rules and near-duplicate removal, side by side with datatrove, on the same files and cores.

    python -m benchmarks.curation speed FOLDER        whole processes, from JSON Lines to a verdict on every document
    python -m benchmarks.curation decisions FOLDER    how often the two agree, for each folder inside FOLDER

Needs the `bench` extra. datatrove runs with its default settings and English tokenizer, and writes no documents.
"""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import xxhash

from benchmarks.processes import measure, write_project
from benchmarks.texts import texts_of

CORES = len(os.sched_getaffinity(0))
PRESETS = ("gopher_quality", "gopher_repetition", "c4")
JOBS = {"quality": {name: {} for name in PRESETS}, "near_duplicates": {"near_duplicates": {}}}
COPY_EVERY = 10


def speed(corpus: str) -> None:
    texts, chance = list(texts_of(corpus)), random.Random(0)
    texts += [f"{text} Copy {number}." for number, text in enumerate(texts[::COPY_EVERY])]
    chance.shuffle(texts)
    print(f"{len(texts):,} documents, {sum(len(text.encode()) for text in texts) / 1e6:.1f} MB, {CORES} cores")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "raw").mkdir()
        for core in range(CORES):
            lines = (json.dumps({"text": text}) + "\n" for text in texts[core::CORES])
            (folder / f"raw/{core}.jsonl").write_text("".join(lines))
        for job, curation in JOBS.items():
            os.environ["NUMBA_CACHE_DIR"] = str(folder / f"compiled-{job}")
            write_project(folder, scoring=None, curation=curation)
            theirs = measure(sys.executable, "-m", "benchmarks.curation", "datatrove", job, folder=folder)
            print(f"{job}\n  {'datatrove':32}{theirs}")
            for label in ("data-pipeline, first use", "data-pipeline, loops compiled"):
                shutil.rmtree(folder / "out/web", ignore_errors=True)
                ours = measure(sys.executable, "-m", "benchmarks.curation", "ours", job, folder=folder)
                print(f"  {label:32}{ours} {theirs.seconds / ours.seconds:5.1f} times as fast")
            kept = {side: int((folder / f"{side}.kept").read_text()) for side in ("datatrove", "ours")}
            print(f"  documents kept: {kept}")


def ours(_job: str) -> None:
    from data_pipeline.config.load import load_settings
    from data_pipeline.stages import chain
    from data_pipeline.stages.build import open_build
    from data_pipeline.stages.text.ingest import marks_of
    from data_pipeline.store.tables import read_arrays

    with open_build(load_settings("pipeline.yaml"), "web") as build:
        [reasons] = read_arrays(build.result(f"{chain.curate(build).fingerprint}.parquet"), "reason")
        [faults] = read_arrays(marks_of(build, build.last_read().corpus), "fault")
    Path("ours.kept").write_text(str(((reasons == 0) & (faults == 0)).sum()))


def datatrove(job: str) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup
    from datatrove.pipeline.readers import JsonlReader

    def run(*steps: object, tasks: int = CORES) -> object:
        logs = tempfile.mkdtemp(dir=".")
        return LocalPipelineExecutor(list(steps), tasks, min(tasks, CORES), logs, start_method="fork").run()

    if job == "quality":
        statistics = run(JsonlReader("raw"), *their_filters().values())
    else:
        signing = dedup.MinhashDedupSignature("signatures")
        signing._hash_func = hash_of
        run(JsonlReader("raw"), signing)
        run(dedup.MinhashDedupBuckets("signatures", "pairs"), tasks=dedup.MinhashConfig().num_buckets)
        run(dedup.MinhashDedupCluster("pairs", "removals"), tasks=1)
        statistics = run(JsonlReader("raw"), dedup.MinhashDedupFilter("removals"))
    Path("datatrove.kept").write_text(str(statistics.stats[-1]["forwarded"].total))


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
    commands = {command.__name__: command for command in (speed, decisions, ours, datatrove)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("folder")
    given = parser.parse_args()
    commands[given.command](given.folder)
