"""`ceiling`: a classifier that is trained, and then proved on held-out rows."""
