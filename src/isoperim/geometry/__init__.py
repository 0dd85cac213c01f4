"""Metrics, distance kernels and neighbours."""
