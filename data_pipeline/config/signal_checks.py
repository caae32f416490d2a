"""Whether a source's signals, rules and scoring fit together. All that the settings alone can tell is told here."""

from collections.abc import Mapping

from data_pipeline.config.models import Scoring
from data_pipeline.config.sampling import OF_A_MODEL, SIGNAL, Sampling, round_of
from data_pipeline.config.signals import ModelSignal, ResemblesSignal, Signal, inputs_first, signal_in
from data_pipeline.config.source import Source
from data_pipeline.errors import suggestion


def left_out_for(name: str, source: Source, shared: Mapping[str, Signal | None]) -> set[str]:
    """The top-level signals that mean nothing for this source. It inherits neither them nor the rules on them.

    Those are a `resembles` in the source that it names or in a held-out one, and the formulas over such a signal.
    """
    left_out: set[str] = set()
    for column, signal in inputs_first({column: signal for column, signal in shared.items() if signal}).items():
        is_idle = isinstance(signal, ResemblesSignal) and (signal.resembles == name or source.use_for != "train")
        if (is_idle or left_out.intersection(map(signal_in, signal.inputs))) and not (source.signals or {}).get(column):
            left_out.add(column)
    return left_out


def check_signals(
    name: str,
    sources: Mapping[str, Source],
    shared: Mapping[str, Signal | None],
    signals: Mapping[str, Signal],
    rules: Sampling,
    scoring: Scoring | None,
) -> None:
    """Raises ValueError. `shared` are the top-level signals, and the rest what holds for the source `name`."""
    for column, signal in signals.items():
        if isinstance(signal, ResemblesSignal):
            _check_resembled(f"signals.{column}.resembles", signal.resembles, name, list(sources))
    # For each mention of a column: what it is, the column, and its key and section in the settings.
    mentions = [(f"a rule on {column}", column, column, "sampling.columns") for column in rules.bounded]
    for formula, signal in signals.items():
        mentions += [(f"{column} in the formula '{formula}'", column, formula, "signals") for column in signal.inputs]
    own_rules = own.bounded if (own := sources[name].sampling) else {}
    for what, column, key, section in mentions:
        column, giver = column.removeprefix(SIGNAL), signal_in(column)
        lift = f"`{key}: null` under sources.{name}.{section}"
        if column in OF_A_MODEL and not (scoring and not scoring.adaptive):
            raise ValueError(
                f"{what} needs scoring that is on, and not adaptive. Change that for '{name}', or write {lift}"
            )
        if isinstance(model := signals.get(giver), ModelSignal) and column not in model.columns(giver):
            raise ValueError(f"{what}: the signal '{giver}' gives the columns {' and '.join(model.columns(giver))}")
        is_off = (turned_off := shared.get(giver)) and column in turned_off.columns(giver) and giver not in signals
        if is_off and column not in own_rules:
            raise ValueError(f"{what} cannot apply to '{name}', for which that signal is off. Write {lift}")
    for rule in rules.bands:
        if rule.by and round_of(rule.by, rules.rounds):
            raise ValueError(f"`by: {rule.by}` names a model's column. Group by a field, `language` or a function")
    if scoring and scoring.adaptive and not rules.is_plain:
        raise ValueError(f"adaptive scoring of '{name}' cannot find quantiles of perplexity with `by` or `weight`")


def _check_resembled(setting: str, other: str, name: str, sources: list[str]) -> None:
    if other == name:
        raise ValueError(f"sources.{name}.{setting}: a source cannot be told from itself; name another")
    if other not in sources:
        raise ValueError(f"{setting}: there is no source of text named '{other}'; {suggestion(other, sources)}")
