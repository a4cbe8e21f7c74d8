"""Turns sentences into vectors with a small pretrained model. docs/example.md makes it slower."""

import torch
from transformers import AutoTokenizer, BertModel

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class Embedder:
    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(NAME)
        self.model = BertModel.from_pretrained(NAME).eval()

    @torch.no_grad()
    def embed(self, sentences: list[str]) -> torch.Tensor:
        batch = self.tokenizer(sentences, padding=True, return_tensors="pt")
        states = self.model(**batch).last_hidden_state
        mask = batch["attention_mask"].unsqueeze(-1)
        return (states * mask).sum(1) / mask.sum(1)
