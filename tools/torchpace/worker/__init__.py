"""What runs inside a suite's environment, where torchpace is not installed."""
