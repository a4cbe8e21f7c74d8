"""From finished records to text, tables and pages."""
