"""Sources with named columns. Each becomes a Table, and `features` turns that into a Dataset."""
