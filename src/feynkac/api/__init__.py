"""The front doors: pick the subject and its default method."""
