"""From the command line's words to a method."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import feynkac
from feynkac.api.kinds import KINDS, kind_of
from feynkac.core.errors import ProblemError, suggestion


def method_named(name: str | None, problem: Any, settings: Mapping[str, Any]) -> Any:
    """Case, hyphens and underscores do not matter: deep-bsde is `DeepBSDE`. None is the default."""
    kind = kind_of(problem)
    name = name or kind.methods[0]
    known = {method.lower(): method for each in KINDS.values() for method in each.methods}
    method = known.get(name.lower().replace("-", "").replace("_", ""))
    if method not in kind.methods:
        able = f"For this {kind.name} problem, use {' or '.join(kind.methods)}"
        raise ProblemError(
            f"{method} cannot solve it. {able}" if method else f"unknown method {name!r}. {able}"
        )
    cls = getattr(feynkac, method)
    options = [option.name for option in fields(cls) if option.init]
    for key in settings:
        if key not in options:
            raise ProblemError(f"{method} has no option {key!r}. {suggestion(key, options)}")
    if method == "DeepBSDE":
        from feynkac.files.deepbsde import configuration_of

        if configuration := configuration_of(problem):
            settings = {"time_steps": configuration.num_time_interval, **settings}
    return cls(**{key: _typed(value) for key, value in settings.items()})


def _typed(value: Any) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return {"true": True, "false": False}.get(str(value).lower(), value)
