"""`floor`: the conflict graph and its certificates."""
