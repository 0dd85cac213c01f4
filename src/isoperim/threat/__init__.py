"""What an attacker may do: the ThreatModel, its units, budgets and constraints."""
