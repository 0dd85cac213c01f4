"""`audit`: verified attacks on a model, beside the limits that its data sets."""
