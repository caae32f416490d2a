"""Recovers from a damaged or missing intermediate file by discarding it. The steps then make what is absent."""

import logging
from dataclasses import replace

import msgspec

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.stages.publication import Waiting
from data_pipeline.stages.step import Step, Summary, with_needs
from data_pipeline.store.fingerprint import checksum, fingerprints_in
from data_pipeline.store.place import Place
from data_pipeline.store.tables import DamagedTable, is_intact

log = logging.getLogger(__name__)


def ensure_with_repair(step: Step[Summary]) -> Summary:
    """Ensures the step, making damaged files again. A failing disk becomes one clear message."""
    met: list[str] = []
    try:
        while True:
            try:
                return step.ensure()
            except DamagedFile as error:
                if str(error) in met:
                    raise
                log.warning("%s: %s; rebuilding it", step.context.name, error)
                _discard(step, error, check_all=not met)
                met.append(str(error))
    except Waiting:
        if met:  # The file was another source's.
            raise UserError(f"{met[0]}. It was discarded: run again, which makes only what is missing.") from None
        raise
    except OSError as error:
        where = error.filename or step.context.output.staging
        raise UserError(f"{where}: {error.strerror or error}. The published dataset is untouched.") from error


def _discard(step: Step, error: DamagedFile, *, check_all: bool) -> None:
    """Damage seldom comes alone, so all files that the steps' summaries name are checked. Other sources' are not."""
    context, names = step.context, set()
    for need in _every_need(step):
        name, summary = need.forget()
        names |= {name} | fingerprints_in(msgspec.json.encode(summary))
        if name:  # A summary vouches for its files, and is cheap to make again from them.
            context.result(f"{name}.json").remove()
    suspects = context.work.files() if check_all else {}
    suspects = {file: size for file, size in suspects.items() if file.name.partition(".")[0] in names}
    if isinstance(error, DamagedTable):
        suspects.setdefault(replace(context.output, path=error.path), 0)
    with context.track("checking stored files", sum(suspects.values()), "bytes") as meter:
        for file, size in suspects.items():
            if not _is_sound(file):
                file.remove()
            meter.advance(size)


def _every_need(step: Step) -> list[Step]:
    """The step and its needs, each as often as it is needed: every instance may remember something of its own."""
    return [step, *(need for dependent in with_needs([step]) for need in dependent.needs)]


def _is_sound(file: Place) -> bool:
    """A table holds digests of its values, and a tar is named by its checksum."""
    if not file.name.endswith(".tar"):
        return not file.name.endswith(".parquet") or is_intact(file)
    with file.open() as stream:
        return checksum(stream).startswith(file.name.removesuffix(".tar"))
