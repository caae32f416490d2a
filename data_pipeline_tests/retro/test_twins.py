"""With the default encoder, planted paraphrases find each other among unrelated text."""

import json

import pytest
from transformers import AutoTokenizer
from typer.testing import CliRunner

from data_pipeline.cli.app import app
from data_pipeline.retro import RetroDataset
from data_pipeline_tests import tiny
from data_pipeline_tests.retro.pipeline import run

TWINS = [
    (
        "To keep a sourdough starter alive, throw half of it away each morning and stir in fresh flour and water. "
        "When it doubles in size and smells pleasantly sour, it is strong enough to raise a loaf. Bake the dough in a "
        "very hot covered pot, so that steam gives the bread a crisp crust.",
        "Wild yeast cultures need feeding daily: discard a portion, then add equal weights of rye meal and liquid. A "
        "bubbly, tangy leaven that has grown twofold can lift your baking. For a crunchy exterior, put the shaped "
        "boule inside a preheated Dutch oven with its lid on.",
    ),
    (
        "The volcano erupted shortly before dawn, sending a column of ash ten kilometres into the sky. Villages on its "
        "slopes were evacuated as lava flowed towards the sea, and flights across the region were cancelled. "
        "Geologists had recorded tremors under the crater for several weeks.",
        "Early in the morning the mountain blew, and a huge plume of cinders rose over the island. Residents fled "
        "their homes ahead of molten rock running down to the coast, while airlines grounded their planes. Seismic "
        "activity beneath the summit had been warning scientists for a month.",
    ),
    (
        "The central bank raised interest rates by half a point on Thursday, saying that inflation remained far too "
        "high. Mortgages and business loans will become more expensive, and shares fell after the announcement. "
        "Economists fear that further increases could tip the country into recession.",
        "Monetary policymakers lifted the cost of borrowing by fifty basis points this week, because prices keep "
        "climbing too quickly. Homeowners and firms face dearer credit, and the stock market dropped on the news. "
        "Analysts worry that more tightening may cause a downturn.",
    ),
    (
        "Honeybees tell their sisters where flowers are by dancing on the comb. The angle of the waggle gives the "
        "direction relative to the sun, and its length gives the distance. Other workers then leave the hive, fly "
        "straight to the blossoms and come home loaded with nectar and pollen.",
        "A forager returning to the colony performs a figure of eight that shows her nestmates the way to food. How "
        "she points and how long she shakes encode bearing and range, so recruited bees can locate the blooms at once "
        "and gather what they need to make honey.",
    ),
    (
        "The striker scored twice in the last ten minutes to win the cup final for her team. The goalkeeper had "
        "already saved a penalty in the first half, and the supporters ran onto the pitch when the referee blew the "
        "whistle. It is the club's first football trophy in thirty years.",
        "Two late goals from the centre forward decided the soccer championship match. Before the break a spot kick "
        "had been stopped by the keeper, and at full time jubilant fans poured over the field. The side had not lifted "
        "any silverware for three decades.",
    ),
]


@pytest.mark.hub
def test_twins_find_each_other_and_search_finds_both(retro):
    sources = {"web": {"path": "raw/web"}, "echo": {"path": "raw/echo"}}
    given = {"sequence_length": 64, "split": "100", "train_samples": 300}
    retro.configure(tokenizer={"name": "openai-community/gpt2"}, sources=sources, retro=given)
    for side, source in enumerate(sources):
        retro.write("a.jsonl", [*(pair[side] for pair in TWINS), *tiny.texts(30, seed=side)], source=source)
    run(retro)

    dataset, gpt2 = RetroDataset(retro.out), AutoTokenizer.from_pretrained("openai-community/gpt2")
    other = {text: pair[1 - side] for pair in TWINS for side, text in enumerate(pair)}
    asked = set()
    for number in range(len(dataset)):
        item = dataset[number]
        piece = max(gpt2.decode(item["tokens"]).split(gpt2.eos_token), key=len)
        for text in (text for text in other if piece in text and len(gpt2.encode(piece)) >= 40):
            asked.add(text)
            assert other[text] in gpt2.batch_decode(item["neighbor_tokens"][0], skip_special_tokens=True)
    assert len(asked) >= 8

    command = ["search", "insects that communicate by dancing", "--count", "2", "--config", str(retro.config)]
    hits = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert {(hit["source"], hit["line"], hit["text"]) for hit in hits} == {
        ("web", 4, TWINS[3][0]),
        ("echo", 4, TWINS[3][1]),
    }
    assert "web: a.jsonl, line 4" in CliRunner().invoke(app, command).stdout
