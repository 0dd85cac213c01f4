"""Proofs that a ReLU network keeps its answer within a radius."""
