"""What every subject shares."""
