"""Each library's trees, read into one plain `Ensemble`."""
