"""What every result can do, whichever subject made it. The higher layers load when called."""

from importlib import import_module
from typing import Any

from feynkac.core.archives import Place
from feynkac.core.errors import WarmStartError


class AbstractResult:
    """A solution or a fit."""

    def save(self, path: Place, *, overwrite: bool = False) -> None:
        """Write one file, which `feynkac.load` reads. An existing file is kept unless you ask."""
        import_module("feynkac.saving").save(self, path, overwrite)

    def plot(self) -> Any:
        """A Matplotlib figure of the panels that suit this result."""
        return import_module("feynkac.report").plot(self)

    def _repr_html_(self) -> str:
        return import_module("feynkac.report").display(self)


def checked_warm_start[Solution](
    given: Any, kind: type[Solution], expected: str
) -> Solution | None:
    """None, or a solution of this kind, which `expected` puts into words."""
    if given is None or isinstance(given, kind):
        return given
    raise WarmStartError(f"warm_start must be {expected}; got {type(given).__name__}")
