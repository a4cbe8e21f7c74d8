"""The public API, which joins the subjects."""
