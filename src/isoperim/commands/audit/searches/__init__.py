"""Searches for small perturbations. They only propose; `verification.py` decides."""
