"""Stochastic differential games of several players, and their Markov Nash equilibria."""
