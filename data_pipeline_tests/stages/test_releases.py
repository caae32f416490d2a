"""What release 0.1.0 made of one small source. While this holds, an upgrade leaves its datasets where they are."""

import json

WORDS = ["</s>", "?", *"abcdefgh"]
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [
        {"id": 0, "content": "</s>", "special": True}
        | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    ],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {word: id for id, word in enumerate(WORDS)}, "unk_token": "?"},
}
RELEASED = [
    "2e4bd5b287af1e9479e98a44641b7348",
    "d1d28497e595b24ca0dea825926a46b1",
]


def test_the_tokens_are_those_of_the_first_release(unscored):
    (unscored.folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    unscored.write("a.jsonl", [" ".join(WORDS[2 + n * k % 8] for k in range(n % 11)) for n in range(100)])
    unscored.configure(tokenizer={"name": "./tokenizer.json"}, sampling={"token_budget": 200, "length": {"min": 3}})
    unscored.build()
    current = unscored.current()
    checksums = [current["files"][current["prefix"] + suffix]["xxh3_128"] for suffix in (".bin", ".idx")]
    assert checksums == RELEASED
