"""Text and pictures, made from result objects alone."""
