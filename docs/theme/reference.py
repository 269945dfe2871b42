"""A MkDocs hook that ends api.md with the docstring of every public name."""

import re
from collections import defaultdict
from typing import Any

from feynkac import _HOMES

SECTIONS = {
    "api": "Entry points",
    "files": "Entry points",
    "saving": "Entry points",
    "catalogue": "The catalogue",
    "core": "Shared by all subjects",
    "pde": "PDEs",
    "control": "Control",
    "games": "Games",
    "fbsde": "Coupled FBSDEs",
    "markets": "Markets",
    "learning": "Learning",
}

# Users meet these as results, or read options in them, but never import them.
UNLISTED = {
    "get": "catalogue.lookup",
    "names": "catalogue.lookup",
    "Entry": "catalogue.entry",
    "AbstractMethod": "pde.methods",
    "AbstractNamedMethod": "pde.methods",
    "GameCertificate": "games.certification",
    "AbstractRolloutMethod": "fbsde.methods",
    "FBSDESolution": "fbsde.solution",
    "AbstractMarketMethod": "markets.methods",
    "Portfolio": "learning.portfolio",
}

RESULTS = re.compile(r".*(Solution|Certificate)|Entry|Estimate|Fit|Portfolio|Sweep")


def on_page_markdown(markdown: str, *, page: Any, **_: Any) -> str:
    if page.file.src_uri != "api.md":
        return markdown
    sections = defaultdict(list, {title: [] for title in SECTIONS.values()})
    for name, home in (_HOMES | UNLISTED).items():
        package = home.partition(".")[0]
        entry = f"::: feynkac.{home}.{name}"
        if RESULTS.fullmatch(name):  # Only solvers build them.
            entry += "\n    options: { merge_init_into_class: false }"
        elif name not in {"LinearCase", "Prices"}:  # The others' members are for the solvers.
            entry += "\n    options: { members: [with_parameters, vector] }"
        sections[SECTIONS.get(package, package.title())].append(entry)
    parts = ("\n\n".join([f"## {title}", *entries]) for title, entries in sections.items())
    return "\n\n".join([markdown, *parts])
