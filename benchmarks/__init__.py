"""asv classes for five PyTorch workloads: their sizes, seeds, inputs and references."""

import os
import warnings

# asv forks after importing the suite, so the import must start no threads. NumPy's BLAS would.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The quick size has one C++ kernel, which cannot repay a precompiled header.
if os.environ.get("TORCHPACE_SIZE", "quick") == "quick":
    os.environ.setdefault("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
warnings.filterwarnings("ignore", message="Failed to initialize NumPy")
