"""The user's model or learner: loading it, what it receives, and what its answers mean."""
