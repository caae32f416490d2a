"""Text to token ids, exactly as the tokenizer's own library gives them."""
