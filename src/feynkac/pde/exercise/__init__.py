"""Early exercise: learn a stopping rule, sample its value, and bound what it leaves."""
