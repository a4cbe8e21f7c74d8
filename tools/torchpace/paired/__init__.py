"""The paired test of two built sides, and what `compare`, anchors and `calibrate` build on it."""
