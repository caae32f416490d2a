import pytest

from benchmarks.shapes import Shape, write_source
from benchmarks.texts import texts_of
from data_pipeline_tests import tiny


@pytest.mark.parametrize("ending", [".jsonl", ".jsonl.gz", ".jsonl.zst", ".parquet"])
def test_a_shape_has_distinct_documents_in_the_format_of_its_ending(unscored, tmp_path, ending):
    corpus = unscored.write("a.jsonl", tiny.texts(50))
    size = write_source(str(corpus), Shape(2, 40, 30, ending), tmp_path / "raw")
    assert size.endswith("80 documents") and len(set(texts_of(str(tmp_path / "raw")))) == 80
