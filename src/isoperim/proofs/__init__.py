"""Certified distances and exact searches, on a model's structure."""
