"""From a path to a problem. A file that cannot be parsed is refused before NumPy is loaded."""

import json
import tomllib
from os import PathLike
from pathlib import Path
from typing import Any

from feynkac.core.errors import ProblemError, located
from feynkac.core.texts import read_text
from feynkac.files.kinds import DEEPBSDE_TABLE
from feynkac.files.limits import MAX_FILE_BYTES


def read_problem(path: str | PathLike[str], /, **overrides: Any) -> Any:
    """The problem that a TOML file states, or a DeepBSDE configuration in JSON.

    Each override replaces a parameter, a definition or a key of the file, such as `strike=110`,
    `horizon=2` or `**{"process.volatility": 0.3}`, with numbers or a formula.
    """
    path = Path(path)
    text = read_text(path, MAX_FILE_BYTES)
    with located(path):
        try:
            document = _from_json(text) if path.suffix.lower() == ".json" else _from_toml(text)
        except RecursionError:
            raise ProblemError("brackets are nested too deeply") from None

    from feynkac.files.origin import Origin
    from feynkac.files.spreadsheets import Spreadsheets

    return Origin(path, document, Spreadsheets(path.absolute().parent)).changed(overrides).problem()


def _from_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        reason = f"this is not valid TOML: {error}{_quoting_advice(error)}"
        if not isinstance(error, tomllib.TOMLDecodeError):
            raise ProblemError(reason) from None
        line = text.split("\n")[error.lineno - 1]
        if not (character := line[error.colno - 1 : error.colno]).isascii():
            reason += f". The character U+{ord(character):04X} is not ASCII"
        raise ProblemError(f"{reason}\n    {line[:100]!r}") from None


def _quoting_advice(error: ValueError) -> str:
    unquoted = str(error).startswith(("Invalid value", "Expected newline"))
    return '. Numbers look like 0.5 or 1e-3; formulas and words go in "quotes"' if unquoted else ""


def _from_json(text: str) -> dict[str, Any]:
    """A DeepBSDE configuration, without its comments or what it says of training."""
    try:
        document = json.loads(text, object_hook=_without_comments)
    except ValueError as error:
        raise ProblemError(f"this is not valid JSON: {error}") from None
    if not (isinstance(document, dict) and DEEPBSDE_TABLE in document):
        raise ProblemError(
            f"a JSON file must be a DeepBSDE configuration, with the key {DEEPBSDE_TABLE!r}. "
            "State other problems in TOML; 'feynkac new pde' prints a file to start from"
        )
    document.pop("net_config", None)
    return document


def _without_comments(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if not key.startswith("_")}
