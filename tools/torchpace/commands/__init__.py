"""One module a command: each joins checkout, measure, decide and render."""
