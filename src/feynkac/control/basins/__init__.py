"""The global part of a solve: find the basins of the cost, and compare a policy with them."""
