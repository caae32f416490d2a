"""Formulas, against Python's own arithmetic."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.config.formula import parse_formula
from data_pipeline.errors import UserError
from data_pipeline.stages.signals.formulas import value_of
from data_pipeline.stages.status import why_stale
from data_pipeline_tests import tiny
from data_pipeline_tests.signals.test_functions import column, with_function

COLUMNS = {"a": 2.5, "big.bits_per_byte": 0.75, "my-model": 3.0, "field:meta.e3": -1.5, "min": 7.0, "längd": 4.0}


def joined(form):
    return lambda parts: tuple(form.format(*(part[side] for part in parts)) for side in (0, 1))


leaves = st.sampled_from([*((name, f"({value})") for name, value in COLUMNS.items()), ("2", "2.0"), ("1e-3", "1e-3")])
FORMS = ["{} + {}", "{} - {}", "{}*{}", "{} / {}", "-({} + {})", "min({}, {})", "max({}, 1, {})", "log({})**2 - {}"]
formulas = st.recursive(
    leaves, lambda inner: st.one_of(*(st.tuples(inner, inner).map(joined(form)) for form in FORMS)), max_leaves=7
)


@given(formulas)
def test_against_python(formula):
    text, with_numbers = formula
    try:
        expected = eval(f"{with_numbers} + 2.5", {"log": math.log})
    except (ValueError, ZeroDivisionError):
        return
    assert value_of(parse_formula(f"{text} + a"), COLUMNS) == pytest.approx(expected)


def test_over_functions_fields_lengths_and_other_formulas(unscored):
    texts = tiny.texts(4)
    unscored.write(
        "a.jsonl",
        [{"text": text, "meta": {"stars": n}} for n, text in zip([0, 1, None, 4, 5], [*texts, ""], strict=True)],
    )
    with_function(unscored, "return len(record['text']) > 0")
    formulas = {"all": "mine + density * 2", "density": "bytes / tokens", "logged": "log(field:meta.stars)"}
    signals = unscored.given["signals"] | {name: {"formula": text} for name, text in formulas.items()}
    unscored.configure(signals=signals, sampling={"columns": {"logged": {"min": 1}}})
    unscored.build()
    table = unscored.table()[:4]
    np.testing.assert_allclose(table["all"], 1 + 2 * table.bytes / table.tokens)
    assert column(unscored, "logged") == [None, 0, None, pytest.approx(math.log(4)), None]
    assert column(unscored, "drop_reason") == ["column_missing", "column_low", "column_missing", None, "empty"]
    changed = "signals.density.formula=tokens / bytes"
    assert why_stale(unscored.look(changed)) == [
        "signals.density.formula changed from bytes / tokens to tokens / bytes"
    ]
    assert set(unscored.build(changed)) == {"indexing"}
    np.testing.assert_allclose(unscored.table()["all"][:4], 1 + 2 * table.tokens / table.bytes)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("__import__('os').system('true')", "has no meaning"),
        ("exit(bytes)", "cannot read"),
        ("bytes.real()", "cannot read"),
        ("bytes if tokens else 1", "cannot read"),
        ("bytes // 2", "cannot read"),
        ("min(bytes)", "cannot read"),
        ("log(bytes, 2)", "cannot read"),
        ("bytes +", "cannot read"),
        ("bytes ^ 2", r"'\^' has no meaning"),
        ("1 + 2", "names no column"),
        ("bytes" + " + 1" * 200, "400 characters"),
        ("mine + 1", "a formula needs itself: mine needs mine"),
        ("tokns * 2", "has no column 'tokns'. Did you mean 'tokens'"),
        ("bytes-tokens", "A minus needs spaces"),
        ("upvotes * 2", "A field of the records is written field:upvotes"),
        ("log(perplexity)", "perplexity in the formula 'mine' needs scoring that is on"),
    ],
)
def test_a_wrong_formula_fails_before_any_reading(unscored, formula, message):
    unscored.write("a.jsonl", tiny.texts(3))
    unscored.configure(signals={"mine": {"formula": formula}})
    with pytest.raises(UserError, match=message):
        unscored.build()
    assert not (unscored.out / "_work").exists()
