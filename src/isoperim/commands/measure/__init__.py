"""`measure`: selection among witnesses, held-out calibration and confidence."""
