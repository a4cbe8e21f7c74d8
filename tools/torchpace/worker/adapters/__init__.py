"""For each kind of suite, how its cases are found and run. Each has a module of its name."""
