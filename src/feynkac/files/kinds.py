"""The kinds of problem file."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from feynkac.core.errors import ProblemError, suggestion

KINDS = ("pde", "nonlinear", "control", "fbsde", "game", "market", "model")
"""Each has a module here with a class such as `PdeFile`, and an example, templates/KIND.toml."""

_TELLING_KEYS = {
    "risk_aversion": "market",
    "players": "game",
    "actions": "control",
    "unknowns": "model",
    "hamiltonian": "nonlinear",
}
"""The first of these that a file has gives its kind, if it states none."""

DEEPBSDE_TABLE = "eqn_config"
"""The key that marks a DeepBSDE configuration."""


def kind_of(document: dict[str, Any]) -> str:
    """The kind that a TOML document states, or that its keys tell."""
    usual = next((kind for key, kind in _TELLING_KEYS.items() if key in document), "pde")
    return match_keyword("kind of problem", document.get("kind", usual), KINDS)


def template(kind: str) -> str:
    """A commented problem file to start from."""
    kind = match_keyword("kind of problem", kind, KINDS)
    return Path(__file__).with_name("templates").joinpath(f"{kind}.toml").read_text("utf-8")


def match_keyword(key: str, value: object, keywords: Collection[str]) -> str:
    """Return the keyword that equals `value` apart from case, spaces and punctuation."""
    normalised = re.sub(r"[\W_]", "", str(value)).casefold()
    for keyword in keywords:
        if keyword.casefold() == normalised:
            return keyword
    raise ProblemError(f"unknown {key} {str(value)!r}. {suggestion(str(value), keywords)}")
