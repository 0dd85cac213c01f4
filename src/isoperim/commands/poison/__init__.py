"""Correctly labelled substitutions that break a learner, and their verification."""
