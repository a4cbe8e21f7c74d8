"""Checks the forecast for a training step of BERT against a table that it was not fitted to.

Usage: python -m figures.forecasts_of_bert. It needs transformers.

The table is hackyon's, from pull request 28802 of huggingface/transformers: bert-base-uncased with
a masked language head, in float16 on an A100 80 GB, under torch 2.2.
"""

import functools
import importlib
import statistics
from typing import Any

from figures import simulation

# By batch and length: seconds and peak MB with eager attention, then with SDPA.
MEASURED = {
    (4, 256): ((0.023, 939), (0.019, 765)),
    (4, 512): ((0.023, 1970), (0.021, 1226)),
    (8, 256): ((0.024, 1594), (0.019, 1225)),
    (8, 512): ((0.035, 3629), (0.029, 2134)),
    (16, 256): ((0.030, 2874), (0.026, 2134)),
    (16, 512): ((0.065, 6965), (0.053, 3961)),
}


def step(model: Any, tokens: Any, outputs: list[Any]) -> None:
    """As there, one step's outputs live until the next has made its own."""
    model.zero_grad()
    outputs[:] = [model(input_ids=tokens)]
    outputs[0].logits.sum().backward()


def main() -> None:
    simulation.install("a100-80gb")
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    errors = []
    for column, attention in enumerate(("eager", "sdpa")):
        config = transformers.BertConfig(attn_implementation=attention)
        model = transformers.BertForMaskedLM(config).half().cuda().train()
        for shape, measured in MEASURED.items():
            call = functools.partial(step, model, torch.randint(100, shape, device="cuda"), [])
            call()
            counts = simulation.ledger_of(call).counts()
            forecast = counts["gpu_nanoseconds"] / 1e9, counts["gpu_bytes"] / 1e6
            errors.append([abs(f / m - 1) for f, m in zip(forecast, measured[column], strict=True)])
            print(attention, shape, f"{forecast[0]:.3f} s, {forecast[1]:.0f} MB", measured[column])
            del call
        del model
    seconds, memory = map(statistics.median, zip(*errors, strict=True))
    print(f"median error: {seconds:.1%} in time, {memory:.1%} in peak memory")


if __name__ == "__main__":
    main()
