"""The code in a result, which a file cannot hold: where it sits in the problem or the method."""

from typing import Any

import equinox as eqx
import numpy as np

from feynkac.core.errors import ProblemError
from feynkac.core.functions import UserFunction
from feynkac.core.identity import own_code, parts
from feynkac.core.training import DEFAULT_OPTIMISER
from feynkac.pde.trunks import Skeleton

_METHOD = "method."


class Code:
    """Addresses for what the reader of a file is given, and the objects behind them."""

    def __init__(self, problem: Any, method: Any, source: str = "") -> None:
        self._problem, self._source = problem, source
        self._places = {"default optimiser": DEFAULT_OPTIMISER} | _own_parts(method)
        if problem is not None:
            self._places |= {a: x for a, x in parts(problem) if isinstance(x, UserFunction)}
            self._places["problem"] = problem
        self.uses_method = False

    def address_of(self, item: Any) -> Any:
        """None for anything that is data."""
        for address, known in self._places.items():
            alike = isinstance(item, UserFunction | Skeleton) and type(known) is type(item)
            if known is item or (alike and known == item):
                self.uses_method |= address.startswith(_METHOD)
                return address
        if isinstance(item, UserFunction):
            for address, known in self._places.items():
                if known is item.function or (callable(known) and known == item.function):
                    avals = item.programs[np.dtype(float)].in_avals[-len(item.arguments) :]
                    return [address, item.name, item.arguments, [x.shape for x in avals]]
        return None

    def given(self, address: Any) -> Any:
        """The object at an address. A list names a function, and the shapes to trace it for."""
        if isinstance(address, list):
            place, name, arguments, shapes = address
            function = UserFunction.of(name, arguments, self.given(place))
            return function.frozen(self._problem.parameters, *map(tuple, shapes))
        if address in self._places:
            return self._places[address]
        if address.startswith(_METHOD):
            option = address.split(".")[1]
            raise ProblemError(
                f"{self._source} was solved with your own {option}, and files hold no code. Load "
                "it in Python with the same method: fk.load(path, problem, method=method)"
            )
        raise ProblemError(
            f"{self._source} holds a problem that was stated in Python, and files hold no code. "
            "Load it in Python with the same problem: fk.load(path, problem)"
        )


def _own_parts(method: Any) -> dict[str, Any]:
    """By address, with the parts of each that a result can hold."""
    places = {}
    for name, given in own_code(method).items():
        address = _METHOD + name
        places[address] = given
        if isinstance(given, eqx.Module):
            places[f"{address}.skeleton"] = Skeleton.of(given)
        if callable(value := getattr(given, "value", None)):
            places[f"{address}.value"] = value
    return places
