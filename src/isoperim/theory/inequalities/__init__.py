"""Lower bounds on the mass of an expanded set, on arrays that are already checked."""
