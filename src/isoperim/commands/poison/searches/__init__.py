"""Searches only propose a poisoned training set. `poisoning.trials` verifies it."""
