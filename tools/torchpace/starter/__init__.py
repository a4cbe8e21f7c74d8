"""`init`: what a project needs to start."""
