"""Tiny random vision-language models, with real processors over a tokenizer trained on the spot."""

import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SIDE = 32
_PARTS = "{% for p in m.content %}{{ '<image>' if p.type == 'image' else p.text }}{% endfor %}"
_WORDS = "User: Assistant: Describe this image. picture What is the colour? red blue, a cat and a dog\n" * 9
_TEXT = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
_VISION = _TEXT | {"num_hidden_layers": 1, "image_size": SIDE, "patch_size": 8}


def tokenizer(*special, eos, adds_bos=False):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=["<s>", "<pad>", eos, *special], **options)
    backend.train_from_iterator([_WORDS], trainer)
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", pad_token="<pad>", eos_token=eos)


def save_idefics(folder):
    cells = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    words = tokenizer("<image>", "<fake_token_around_image>", "<global-img>", *cells, eos="<end_of_utterance>")
    sizes = {"size": {"longest_edge": 2 * SIDE}, "max_image_size": {"longest_edge": SIDE}}
    images = hf.Idefics3ImageProcessorPil(resample=Image.Resampling.BICUBIC, **sizes)
    template = "<s>{% for m in messages %}{{ m.role | capitalize }}: " + _PARTS + "<end_of_utterance>\n{% endfor %}"
    hf.Idefics3Processor(images, words, image_seq_len=4, chat_template=template).save_pretrained(folder)
    config = hf.Idefics3Config(text_config=_language(words), vision_config=_VISION, image_token_id=3, pad_token_id=1)
    return _save(hf.Idefics3ForConditionalGeneration, config, folder)


def save_llava(folder):
    """As with LLaVA 1.5, the tokenizer adds BOS, and the template ends no turn with a token."""
    words = tokenizer("<image>", eos="</s>", adds_bos=True)
    images = hf.CLIPImageProcessorPil(size={"shortest_edge": SIDE}, crop_size=SIDE)
    template = "{% for m in messages %}{{ m.role | upper }}: " + _PARTS + " {% endfor %}"
    options = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    hf.LlavaProcessor(images, words, chat_template=template, **options).save_pretrained(folder)
    config = hf.LlavaConfig(text_config=_language(words), vision_config=_VISION, image_token_index=3)
    return _save(hf.LlavaForConditionalGeneration, config, folder)


def save_chatml(folder):
    words = tokenizer("<|im_start|>", eos="<|im_end|>")
    words.chat_template = (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content }}<|im_end|>\n{% endfor %}"
    )
    words.save_pretrained(folder)
    return folder


def _language(words):
    return _TEXT | {"model_type": "llama", "vocab_size": len(words), "initializer_range": 0.3}


def _save(kind, config, folder):
    torch.manual_seed(0)
    kind(config).save_pretrained(folder)
    return folder
