"""The results folder: asv's files and ours, written safely and merged case by case."""
