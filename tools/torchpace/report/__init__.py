"""The report of a comparison: one document, and a writer for each format."""
