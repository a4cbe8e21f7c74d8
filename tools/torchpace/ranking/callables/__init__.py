"""`torchpace.rank`: plain callables, measured in the calling process."""
