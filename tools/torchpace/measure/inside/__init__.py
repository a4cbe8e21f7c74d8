"""Files that run inside a benchmark environment, where torchpace is not installed."""
