"""One interface to the models of each library."""
