"""The nearest example for a sum of trees, and the proof that none is nearer."""
