"""Ready-made problems with their reference values. Listing them does not load JAX."""

from feynkac.catalogue.entry import Entry, Listing, Reference
from feynkac.catalogue.lookup import get, listings, names, source_of

__all__ = ["Entry", "Listing", "Reference", "get", "listings", "names", "source_of"]
