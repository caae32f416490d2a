"""Which steps a source's `signals` call for, round by round."""

from collections.abc import Callable, Iterator

from data_pipeline.config.sampling import Round
from data_pipeline.config.signals import (
    ClassifierSignal,
    FastTextSignal,
    FormulaSignal,
    FunctionSignal,
    ModelSignal,
    ResemblesSignal,
)
from data_pipeline.stages.signals.classifier import RunClassifier
from data_pipeline.stages.signals.fasttext import RunFastText
from data_pipeline.stages.signals.formulas import ComputeFormula
from data_pipeline.stages.signals.functions import CallFunction
from data_pipeline.stages.signals.resembles import ScoreResemblance
from data_pipeline.stages.text.column_steps import ColumnStep
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.duplicates import MarkDuplicates
from data_pipeline.stages.text.language_model import NamedModel
from data_pipeline.stages.text.score import Score


def function_steps(duplicate_marks: MarkDuplicates) -> list[CallFunction]:
    signals = duplicate_marks.context.signals.items()
    return [
        CallFunction(duplicate_marks.read, name, each) for name, each in signals if isinstance(each, FunctionSignal)
    ]


def model_steps(earlier: Columns, marks_of: Callable[[str], MarkDuplicates]) -> Iterator[ColumnStep]:
    """The steps of the round that `earlier` leads up to. `marks_of` gives another source's records, by its name."""
    for name, signal in earlier.context.signals.items():
        match signal if signal.round == earlier.round else None:
            case FastTextSignal() as fasttext:
                yield RunFastText(earlier, name, fasttext)
            case ResemblesSignal() as resembles:
                yield ScoreResemblance(earlier, name, resembles, marks_of(resembles.resembles))
            case ClassifierSignal() as classifier:
                yield RunClassifier(earlier, name, classifier)
            case ModelSignal() as model:
                yield Score(earlier, NamedModel(earlier.context, model, name))


def with_formulas(columns: Columns, round_: Round) -> Columns:
    """`columns`, and the formulas whose last input comes in this round."""
    for name, signal in columns.context.signals.items():
        if isinstance(signal, FormulaSignal) and columns.context.sampling.rounds[name] == round_:
            columns = columns.plus(ComputeFormula(columns, name, signal))
    return columns
