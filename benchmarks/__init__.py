"""asv classes for five PyTorch workloads: their sizes, seeds, inputs and references."""

import os
import warnings

# asv forks after importing the suite, so the import must start no threads. NumPy's BLAS would.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
warnings.filterwarnings("ignore", message="Failed to initialize NumPy")
