"""One package a command, and what they share: their inputs, results and saved files."""
