"""Readers, the Dataset that they make, copies and splits."""
