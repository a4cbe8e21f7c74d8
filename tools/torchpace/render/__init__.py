"""Tables, the terminal and page templates, for any subject's report."""
