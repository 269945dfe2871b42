"""Saving results, and loading them again."""

from feynkac.saving.results import load, save

__all__ = ["load", "save"]
