"""The commit at which a case changed."""
