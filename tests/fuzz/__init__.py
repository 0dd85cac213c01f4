"""A seeded differential fuzz test of certificates, against each model's own predictions.

It uses only isoperim's public API. `benchmarks/fuzz.py` is the long run.
"""
