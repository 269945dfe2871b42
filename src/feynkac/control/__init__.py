"""Stochastic control, and the machinery that games share with it."""
