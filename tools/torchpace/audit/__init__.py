"""`torchpace audit`: what to fix first, with no change to compare."""
