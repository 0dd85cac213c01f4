"""Searches for 1-Lipschitz functions whose low values mark a well-isolated region."""
