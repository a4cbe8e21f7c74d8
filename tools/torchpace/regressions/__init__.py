"""What got worse in a history: confirming it, and how it stands now."""
