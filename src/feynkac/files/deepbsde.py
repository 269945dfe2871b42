"""The JSON configurations of the DeepBSDE program, which name one of its seven equations."""

import reprlib
from typing import Any, NamedTuple

from feynkac import catalogue
from feynkac.core import validation
from feynkac.core.errors import ProblemError, suggestion
from feynkac.core.limits import MAX_DIMENSION, MAX_STEPS
from feynkac.files.kinds import DEEPBSDE_TABLE

EQUATIONS = {
    "HJBLQ": "hjb",
    "AllenCahn": "allen-cahn",
    "PricingDefaultRisk": "default-risk",
    "PricingDiffRate": "two-rates-max",
    "BurgersType": "burgers",
    "QuadraticGradient": "quadratic-gradient",
    "ReactionDiffusion": "reaction-diffusion",
}
"""The catalogue's name for each `eqn_name`."""


class Configuration(NamedTuple):
    """The keys of `eqn_config`."""

    eqn_name: str
    dim: int
    total_time: float
    num_time_interval: int

    @classmethod
    def of(cls, document: dict[str, Any]) -> Configuration:
        _require_keys("the file", document, (DEEPBSDE_TABLE,))
        table = document[DEEPBSDE_TABLE]
        _require_keys(DEEPBSDE_TABLE, table, cls._fields)
        if (name := str(table["eqn_name"])) not in EQUATIONS:
            raise ProblemError(
                f"unknown eqn_name {reprlib.repr(name)}. {suggestion(name, EQUATIONS)} "
                "State an equation of your own in a TOML file; 'feynkac new pde' prints one"
            )
        return cls(
            name,
            validation.count("dim", table["dim"], MAX_DIMENSION),
            validation.positive("total_time", table["total_time"]),
            validation.count("num_time_interval", table["num_time_interval"], MAX_STEPS),
        )

    def entry(self) -> catalogue.Entry:
        """The equation in the catalogue, with its reference value."""
        return catalogue.get(EQUATIONS[self.eqn_name], dimension=self.dim, horizon=self.total_time)

    def statement(self) -> tuple[type, dict[str, Any]]:
        """The class of the catalogue's problem, and its keywords."""
        problem = self.entry().problem
        keys = ("process", "horizon", "terminal", "driver", "structure", "parameters")
        return type(problem), {key: getattr(problem, key) for key in keys}


def configuration_of(problem: Any) -> Configuration | None:
    """The configuration that `problem` was read from, if any."""
    document = problem.origin.document if hasattr(problem, "origin") else {}
    return Configuration.of(document) if DEEPBSDE_TABLE in document else None


def _require_keys(where: str, table: Any, keys: tuple[str, ...]) -> None:
    if not isinstance(table, dict):
        raise ProblemError(f"{where} must hold {', '.join(keys)}; got {reprlib.repr(table)}")
    # In a fork of DeepBSDE, a further key would change the equation.
    for key in table:
        if key not in keys:
            raise ProblemError(f"{where} has an unknown key {key!r}. {suggestion(key, keys)}")
    if missing := [key for key in keys if key not in table]:
        raise ProblemError(f"{where} needs {', '.join(missing)}")
