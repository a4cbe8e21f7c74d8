"""`run`: measures commits and releases, and records them in the store."""
