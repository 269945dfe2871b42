"""From the command line's words to a problem."""

import os
from collections.abc import Sequence
from typing import Any

import feynkac
from feynkac import catalogue
from feynkac.cli.option_parsing import parse_settings
from feynkac.core.errors import ProblemError, suggestion


def load(source: str, assignments: Sequence[str]) -> tuple[Any, catalogue.Reference | None]:
    """The problem in a file or in the catalogue, and its reference value if one is known."""
    settings = parse_settings("--set", assignments)
    if source in catalogue.names():
        entry = catalogue.get(source, **settings)
        return entry.problem, entry.reference
    if source.endswith(".fk"):
        raise ProblemError(
            f"{source} is a saved result. To tighten it, solve its problem with --warm-start"
        )
    # Unlike Path.exists, this does not raise on a name that the file system refuses.
    if source.endswith((".toml", ".json")) or os.sep in source or os.path.exists(source):  # noqa: PTH110
        problem = feynkac.read_problem(source, **settings)

        from feynkac.files.deepbsde import configuration_of

        configuration = configuration_of(problem)
        return problem, configuration.entry().reference if configuration else None
    raise ProblemError(
        f"{source!r} is neither a file nor a problem in the catalogue. "
        + suggestion(source, catalogue.names())
    )


def varied(problem: Any, changes: dict[str, Any]) -> Any:
    """The problem that `load` gave, with further changes. A catalogue's is built again."""
    from feynkac.core.changes import changed

    if (listed := catalogue.source_of(problem)) is None:
        return changed(problem, changes)
    name, settings = listed
    own = {key: value for key, value in changes.items() if key in settings}
    rest = {key: value for key, value in changes.items() if key not in settings}
    return changed(catalogue.get(name, **{**settings, **own}).problem, rest)
