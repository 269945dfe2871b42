"""Market equilibria under transaction costs, with a certified epsilon."""
