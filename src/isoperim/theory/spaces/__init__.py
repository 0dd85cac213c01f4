"""Metric probability spaces, each with the sharpest inequality known for it."""
