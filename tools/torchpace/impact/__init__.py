"""What a change can touch: how the sides differ, what each case runs, and the cache of that."""
