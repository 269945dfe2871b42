"""Learning an SDE's unknown parameters by exploratory control."""
