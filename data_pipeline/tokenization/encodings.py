"""What tiktoken's rank files leave out: the patterns that split text, and the special tokens of known encodings."""

_CAPITAL, _SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SIGN, _CLITIC = r"[^\r\n\p{L}\p{N}]", r"[^\s\p{L}\p{N}]", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_CASED_WORDS = (f"{_LEAD}?{_CAPITAL}*{_SMALL}+", f"{_LEAD}?{_CAPITAL}+{_SMALL}*")
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

PATTERNS = {
    "r50k": rf"'(?:[sdmt]|ll|ve|re)| ?\p{{L}}++| ?\p{{N}}++| ?{_SIGN}++|\s++$|\s+(?!\S)|\s",
    "cl100k": rf"{_CLITIC}|{_LEAD}?+\p{{L}}++|\p{{N}}{{1,3}}+| ?{_SIGN}++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
    "o200k": "".join(f"{word}{_CLITIC}?|" for word in _CASED_WORDS) + rf"\p{{N}}{{1,3}}| ?{_SIGN}+[\r\n/]*|{_SPACES}",
    "llama3": rf"{_CLITIC}|{_LEAD}?\p{{L}}+|\p{{N}}{{1,3}}| ?{_SIGN}+[\r\n]*|{_SPACES}",
    "qwen2": rf"{_CLITIC}|{_LEAD}?\p{{L}}+|\p{{N}}| ?{_SIGN}+[\r\n]*|{_SPACES}",
    "v1": rf"{_LEAD}?+\p{{L}}+|\p{{N}}| ?{_SIGN}++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+",
    "v2": "|".join(_CASED_WORDS) + rf"|\p{{N}}| ?{_SIGN}+[\r\n/]*|{_SPACES}",
}
# gigatoken's names for them.
SCHEMES = {"r50k": "gpt2", "cl100k": "gpt4", "o200k": "o200k", "llama3": "olmo3", "qwen2": "qwen2", "v2": "nemotron"}

MEGATRON_SPECIAL_TOKENS = ("<unk>", "<s>", "</s>", "<mask>", "<pad>", "<cls>", "<sep>")

_END, _END_OF_PROMPT = "<|endoftext|>", "<|endofprompt|>"
_INFILLING = {"<|fim_prefix|>": 100_258, "<|fim_middle|>": 100_259, "<|fim_suffix|>": 100_260}
# By the file's SHA-256: OpenAI's r50k_base, p50k_base, cl100k_base and o200k_base.
PUBLISHED = {
    "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930": ("r50k", {_END: 50_256}),
    "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069": ("r50k", {_END: 50_256}),
    "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7": (
        "cl100k",
        {_END: 100_257, **_INFILLING, _END_OF_PROMPT: 100_276},
    ),
    "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d": (
        "o200k",
        {_END: 199_999, _END_OF_PROMPT: 200_018},
    ),
}
