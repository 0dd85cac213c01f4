"""One module a command. Its `PLOTS` draw a result on given axes, the main plot first."""
