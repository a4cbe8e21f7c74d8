"""Each kind of difference between two profiles, as the lines that name it."""
