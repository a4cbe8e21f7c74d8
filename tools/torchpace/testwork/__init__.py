"""`compare --tests`: a verdict from the work that a project's ordinary tests make it do."""
