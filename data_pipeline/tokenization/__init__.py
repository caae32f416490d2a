"""Text to token ids, exactly as the Hugging Face tokenizer gives them."""
