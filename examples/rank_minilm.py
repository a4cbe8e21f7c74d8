"""Ranks a small pretrained model in fp32, bf16, int8 and compiled, by speed and by accuracy.

Usage: python rank_minilm.py [PAGE.html]. It needs transformers, and a C++ compiler.
"""

import copy
import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

import torchpace

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    f"Sentence {number} says that a faster model may be less exact." for number in range(8)
]

model = AutoModel.from_pretrained(NAME).eval()
batch = AutoTokenizer.from_pretrained(NAME)(SENTENCES, padding=True, return_tensors="pt")
variants = {
    "fp32": model,
    "bf16": copy.deepcopy(model).bfloat16(),
    "int8": torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}),
    "compiled": torch.compile(model),
}
with torch.no_grad():
    ranking = torchpace.rank(
        variants, kwargs=batch, approximate=["bf16", "int8"], items=len(SENTENCES), threads=1
    )
print(ranking)
if sys.argv[1:]:
    Path(sys.argv[1]).write_text(ranking.to_html(), encoding="utf-8")
