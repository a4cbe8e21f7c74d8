"""The allocator's settings for timing must not cost memory of their own."""

import sys

from scratch import run

TINY_TENSORS = """if True:
    import psutil, torch
    from torchpace.worker import system
    system.steady_allocator()
    x, before = torch.ones(8), psutil.Process().memory_info().rss
    for _ in range(200_000):
        x * 1.0
    print((psutil.Process().memory_info().rss - before) >> 20)
"""


def test_tiny_temporaries_do_not_grow_the_heap(tmp_path):
    assert int(run([sys.executable, "-c", TINY_TENSORS], tmp_path).stdout) < 20
