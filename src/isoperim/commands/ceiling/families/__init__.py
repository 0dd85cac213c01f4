"""The kinds of classifier, a file each. They only propose; proofs judge."""
