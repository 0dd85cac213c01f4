"""Each library's ReLU networks, read into one plain `Network`."""
