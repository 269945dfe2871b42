"""Semilinear PDEs and their BSDEs."""
