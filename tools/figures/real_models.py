"""The time to verdicts and reasons for five cases on MiniLM and distilgpt2, three made worse.

Usage: python -m figures.real_models FOLDER [ARGUMENT ...]. The arguments go to `compare`. A first,
untimed comparison builds the environment and fetches the models.
"""

import json
import shutil
import sys
import time
from pathlib import Path

import torchpace
from figures import shell

APPLICATION = """\
import torch
from transformers import AutoTokenizer, BertModel, GPT2LMHeadModel

MINILM, DISTILGPT2 = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"


class Encoder:
    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(MINILM)
        self.model = BertModel.from_pretrained(MINILM).eval()

    @torch.no_grad()
    def embed(self, texts):
        batch = self.tokenizer(texts, padding="longest", return_tensors="pt")
        return self.model(**batch).last_hidden_state.mean(1)

    def classify(self, texts):
        batch = self.tokenizer(texts, padding=True, return_tensors="pt")
        with torch.inference_mode():
            return self.model(**batch).pooler_output.argmax(-1)

    def learn(self, texts):
        batch = self.tokenizer(texts, padding=True, return_tensors="pt")
        self.model(**batch).pooler_output.square().mean().backward()
        self.model.zero_grad()


class Writer:
    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(DISTILGPT2)
        self.model = GPT2LMHeadModel.from_pretrained(DISTILGPT2).eval()

    def complete(self, text):
        batch = self.tokenizer(text, return_tensors="pt")
        return self.model.generate(**batch, max_new_tokens=8, pad_token_id=0, use_cache=True)

    @torch.no_grad()
    def score(self, text):
        return self.model(**self.tokenizer(text, return_tensors="pt")).logits.log_softmax(-1)
"""
SUITE = """\
import serve

from . import kit

TEXTS = ["A model may get slower while its answers stay the same."] * 8


class MiniLM(kit.Benchmark):
    def setup(self):
        self.encoder = serve.Encoder()

    def time_embed(self):
        self.encoder.embed(TEXTS)

    def time_classify(self):
        self.encoder.classify(TEXTS)

    def time_learn(self):
        self.encoder.learn(TEXTS)


class DistilGPT2(kit.Benchmark):
    def setup(self):
        self.writer = serve.Writer()

    def time_complete(self):
        self.writer.complete(" ".join(TEXTS[:3]))

    def time_score(self):
        self.writer.score(TEXTS[0])
"""
CONFIG = {
    "version": 1,
    "repo": ".",
    "branches": ["main"],
    "environment_type": "virtualenv",
    "install_timeout": 1800,
    "build_command": [],
    "install_command": [],
    "threads": 1,
    "requirements": ["requirements.txt"],
}
# Each makes one case worse, and the first reason must have these words.
CHANGES = {
    "time_embed": ('padding="longest"', 'padding="max_length", max_length=64', "input_ids"),
    "time_classify": ("with torch.inference_mode():", "if texts:", "autograd"),
    "time_complete": ("use_cache=True", "use_cache=False", "input_ids"),
}


def create(folder: Path) -> None:
    shell.plain_project(folder, SUITE)
    shutil.copy(Path(torchpace.__file__).with_name("kit.py"), folder / "benchmarks")
    (folder / "asv.conf.json").write_text(json.dumps(CONFIG))
    (folder / "requirements.txt").write_text("torch==2.13.0\ntransformers\n")
    (folder / ".gitignore").write_text("env\n__pycache__\n")
    (folder / "serve.py").write_text(APPLICATION)
    shell.commit(folder, "Serve two models")


if __name__ == "__main__":
    project, arguments = Path(sys.argv[1]).absolute() / "models", sys.argv[2:]
    if not project.exists():
        create(project)
        (project / "serve.py").write_text(f"{APPLICATION}\nREADY = True\n")
        shell.compare(project, "--list", *arguments)
    # A new base each time, so that no record of its work has been kept.
    source = f"{APPLICATION}\nSTAMP = {time.time()}\n"
    (project / "serve.py").write_text(source)
    shell.commit(project, "Start again")
    for old, new, _ in CHANGES.values():
        source = source.replace(old, new)
    (project / "serve.py").write_text(source)

    status, seconds, result = shell.compare(project, *arguments)
    explained = set()
    for case in result.cases:
        if case.metric == "time" or case.changed:
            print(f"{case.label}: {case.verdict} ({case.basis}, {len(case.pairs)} rounds)")
        for line in case.why[:1]:
            print(f"    why: {line}")
            name = case.name.rpartition(".")[2].partition(":")[0]
            if case.regression and name in CHANGES and CHANGES[name][2] in line:
                explained.add(name)
    for phase, spent in sorted(result.phases.items(), key=lambda one: -one[1]):
        print(f"{spent:6.1f} s  {phase}")
    print(
        f"{seconds:.1f} s, status {status}: {len(explained)} of {len(CHANGES)} caught and explained"
    )
