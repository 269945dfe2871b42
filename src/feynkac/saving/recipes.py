"""How to build a result's problem again: from its file's contents, or from the catalogue."""

from pathlib import Path
from typing import Any

from feynkac import catalogue


def recipe_of(problem: Any) -> dict[str, Any] | None:
    """Plain data, or None for a problem that was stated in Python."""
    if (origin := getattr(problem, "origin", None)) is not None:
        tables = origin.spreadsheets.contents()
        return {"file": origin.path.name, "document": origin.document, "tables": tables}
    if (found := catalogue.source_of(problem)) is not None:
        return {"catalogue": found[0], "settings": dict(found[1])}
    return None


def problem_of(recipe: dict[str, Any]) -> Any:
    """The problem that `recipe_of` described. No other file is read."""
    if "catalogue" in recipe:
        return catalogue.get(recipe["catalogue"], **recipe["settings"]).problem
    from feynkac.files.origin import Origin
    from feynkac.files.spreadsheets import Spreadsheets

    tables = Spreadsheets.holding(recipe["tables"])
    return Origin(Path(recipe["file"]), recipe["document"], tables).problem()
