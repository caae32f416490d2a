"""The pipeline: which steps a project has, by its settings. Everything else is a loop over these lists."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.config.sampling import LAST_ROUND, Round
from data_pipeline.errors import UserError
from data_pipeline.formats.published import BLEND
from data_pipeline.retro.published import RETRO
from data_pipeline.stages.blend import PublishBlend
from data_pipeline.stages.context import Context
from data_pipeline.stages.curation.curate import curation_steps
from data_pipeline.stages.curation.held_out import DropHeldOut
from data_pipeline.stages.curation.near_duplicates import DropNearDuplicates
from data_pipeline.stages.exports.export import export_steps
from data_pipeline.stages.multimodal.source import MediaContext
from data_pipeline.stages.retro.chunks import EmbedChunks
from data_pipeline.stages.signals.listing import function_steps, model_steps, with_formulas
from data_pipeline.stages.step import Step
from data_pipeline.stages.text.column_steps import DROP_DETAIL, ColumnStep
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.document_table import DOCUMENTS
from data_pipeline.stages.text.duplicates import MarkDuplicates
from data_pipeline.stages.text.fields import field_steps
from data_pipeline.stages.text.index import WriteDataset
from data_pipeline.stages.text.read import Read
from data_pipeline.stages.text.sample import Select
from data_pipeline.stages.text.score import scoring_step
from data_pipeline.stages.text.source import TextContext
from data_pipeline.stages.text.tokenize import Tokenize
from data_pipeline.store.place import Place

Kind = TypeVar("Kind", bound=Step)

COLUMN_STEPS: list[Callable[[MarkDuplicates], Sequence[ColumnStep]]] = [curation_steps, function_steps]
"""What gives a source of text its columns and verdicts before any model runs. Their reasons apply in this order."""


def text_steps(context: TextContext) -> list[Step]:
    @cache
    def marks_of(name: str) -> MarkDuplicates:
        return MarkDuplicates(Read(context if name == context.name else context.borrow(name)))

    columns = _cheap_columns(context, marks_of, {})
    for round_ in (Round.WORD_MODELS, Round.CLASSIFIERS):
        columns = with_formulas(columns.plus(*model_steps(columns.before(round_), marks_of)), round_)
    wanted = columns.before(Round.LANGUAGE_MODELS)
    columns = columns.plus(*model_steps(wanted, marks_of), scores := scoring_step(wanted))
    dataset = WriteDataset(Select(with_formulas(columns, Round.LANGUAGE_MODELS), scores))
    return [dataset, *export_steps(dataset), EmbedChunks(dataset)]


def media_steps(context: MediaContext) -> list[Step]:
    from data_pipeline.stages.multimodal import steps  # Late, like Retro's: most commands need neither.

    return steps.media_steps(context)


def blend_steps(context: Context) -> list[Step]:
    return [PublishBlend(context, _of_every_source(context, WriteDataset))]


def retro_steps(context: Context) -> list[Step]:
    from data_pipeline.stages.retro.steps import BuildIndex, FindNeighbors

    chunks = _of_every_source(context, EmbedChunks)
    blend = PublishBlend(Context(context.settings, BLEND, _read_only(context)), [step.dataset for step in chunks])
    return [FindNeighbors(BuildIndex(context, blend, chunks))]


def owners(settings: Pipeline) -> dict[str, tuple[type[Context], Callable[[Any], list[Step]]]]:
    """Whatever has a folder in the output and a lock of its own, in the order of building: its context and steps."""
    return (
        dict.fromkeys(settings.sources, (TextContext, text_steps))
        | dict.fromkeys(settings.multimodal_sources, (MediaContext, media_steps))
        | ({BLEND: (Context, blend_steps)} if settings.sources else {})
        | ({RETRO: (Context, retro_steps)} if settings.sources and settings.retro else {})
    )


def shared_owners(settings: Pipeline) -> list[str]:
    return [name for name in owners(settings) if name not in settings.source_names]


def _cheap_columns(
    context: TextContext, marks_of: Callable[[str], MarkDuplicates], made: dict[str, Columns]
) -> Columns:
    """The source's steps that need no model. `made` holds every source's by name, to make them once."""
    duplicate_marks = marks_of(context.name)
    held_out = [marks_of(name) for name in context.settings.held_out if context.source.use_for == "train"]
    columns = Columns(
        duplicate_marks, Tokenize(duplicate_marks.read), (DropHeldOut(duplicate_marks, held_out),) if held_out else ()
    )
    columns = columns.plus(*(step for steps in COLUMN_STEPS for step in steps(duplicate_marks)))
    columns = with_formulas(columns.plus(*field_steps(columns)), Round.CHEAP)
    if context.curation.near_duplicates:
        first = [marks_of(name) for name in context.curation.priority_over(context.name)]
        others = [other.context for other in first if other not in held_out]
        priorities = [made.get(other.name) or _cheap_columns(other, marks_of, made) for other in others]
        columns = columns.plus(DropNearDuplicates(columns, held_out, priorities))
    to_come = [name for name, round_ in context.sampling.rounds.items() if round_ > Round.CHEAP]
    names = [
        *DOCUMENTS.names,
        DROP_DETAIL,
        LAST_ROUND,
        *(name for step in columns.steps for name in step.gives),
        *to_come,
    ]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise UserError(f"signals: '{context.name}' has a column '{repeated}' already. Give the signal another name.")
    made[context.name] = columns
    return columns


def _of_every_source(context: Context, kind: type[Kind]) -> list[Kind]:
    """That step of each source of text. It is only looked at: each source builds its own."""
    sources = [TextContext(context.settings, name, _read_only(context)) for name in context.settings.sources]
    for source in sources if context.settings.trials else ():
        source.root = replace(context.root, staging=None)  # Each would look at every publication to find it.
    return [step for source in sources for step in text_steps(source) if isinstance(step, kind)]


def _read_only(context: Context) -> Place:
    return replace(context.output, staging=None)
