"""From raw values to conclusions. Pure functions: no files, processes or printing."""
