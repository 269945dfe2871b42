"""Summaries, figures and pages of results. Matplotlib and Jinja load only when they are used.

Each subject's module gives `report`, the lines and fields of a result, and `panels`, its pictures
as plain data. Everything else is shared.
"""

lazy from feynkac.report.figures import plot
lazy from feynkac.report.pages import display, page
lazy from feynkac.report.sweeps import plot_sweep

__all__ = ["display", "page", "plot", "plot_sweep"]
