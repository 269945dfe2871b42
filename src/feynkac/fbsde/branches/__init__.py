"""Branches: the solutions of an FBSDE without noise. Behind a shock there are several."""
