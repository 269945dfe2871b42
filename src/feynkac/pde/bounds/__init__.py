"""Proven bounds on a semilinear PDE, from any candidate and the driver's declared structure."""
