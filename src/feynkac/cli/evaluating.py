"""A saved result at the rows of a table."""

import math
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from feynkac.cli.extrapolation import find_extrapolated_rows
from feynkac.cli.output import INTERRUPTED, NOT_CONVERGED, CommandOutput
from feynkac.core.errors import ConvergenceWarning, ProblemError, describe_error, suggestion, warn
from feynkac.core.estimates import Estimate
from feynkac.core.exports import numbered
from feynkac.core.headings import plain
from feynkac.core.history import print_diagnostic
from feynkac.core.identity import stated_class
from feynkac.core.sheets import Sheet

# Each column's name, and the result's function that gives it.
_QUANTITIES = {
    "value": "value",
    "gradient": "gradient",
    "z": "z",
    "exercise": "should_exercise",
    "action": "policy",
    "trading_rate": "trading_rate",
    "marginal_cost": "marginal_cost",
    "excess_return": "excess_return",
    "volatility": "volatility",
    "parameter": "parameter",
}
_ONLY_IF_ASKED = {"z", "marginal_cost"}
_ERROR_COLUMNS = {"value": "error", "gradient": "gradient_error"}
"""The quantities that --corrected applies to, and the columns of their error bars."""


class Points(NamedTuple):
    """A table's rows as the arguments of a result's functions."""

    sheet: Sheet
    rows: np.ndarray
    arguments: list[np.ndarray]
    columns: dict[int, np.ndarray]
    """The numbers that were read, by their place in the table."""

    @classmethod
    def read(
        cls, path: str, problem: Any, states: list[str], time: float | None, decimal: str | None
    ) -> Points:
        """`states` are the headings of the coordinates, if those are not x1, x2, ..."""

        def is_expected(heading: str) -> bool:
            return bool(re.fullmatch(r"t|time|[xw]\d*", heading)) or heading in map(plain, states)

        sheet, shapes = Sheet(path, is_expected, decimal), _shapes(problem)
        clock = sheet.find("t", "time")
        if (clock is None) == (time is None) or (clock is None and not shapes):
            raise ProblemError(f"{sheet.name}: give the time either in a column t, or by --time")
        groups = []
        for letter, shape in shapes.items():
            if letter == "x" and states:
                groups.append([sheet.require(name) for name in states])
            else:
                groups.append(sheet.numbered(letter, "coordinates", ", or be named by --states"))
            if len(groups[-1]) != math.prod(shape):
                raise ProblemError(
                    f"{sheet.name} has {len(groups[-1])} column(s) for {letter}; the problem needs "
                    f"{math.prod(shape)}"
                )
        places = [*([] if clock is None else [clock]), *chain(*groups)]
        rows, numbers, _ = sheet.read(places)
        columns = dict(zip(places, numbers, strict=True))
        arguments = [np.full(len(rows), time) if clock is None else columns[clock]]
        for group, shape in zip(groups, shapes.values(), strict=True):
            arguments.append(np.column_stack([columns[k] for k in group]).reshape(-1, *shape))
        return cls(sheet, rows, arguments, columns)

    def own_columns(self, taken: Collection[str]) -> dict[str, Any]:
        """The whole table again, with a mark on any heading that is `taken` or repeated."""
        headings = self.sheet.headings
        others = [k for k, heading in enumerate(headings) if heading and k not in self.columns]
        cells: dict[int, Any] = dict(zip(others, self.sheet.text(others), strict=True))
        named: dict[str, Any] = {}
        for place, column in sorted((cells | self.columns).items()):
            name = headings[place]
            while name in taken or name in named:
                name += "_given"
            named[name] = column
        return named


def evaluate_points(
    result: Any, points: Points, quantities: Sequence[str], corrected: bool, output: CommandOutput
) -> dict[str, Any]:
    """The points' own columns, those of each quantity, and the flags that qualify them."""
    known = [name for name, function in _QUANTITIES.items() if hasattr(result, function)]
    for name in set(quantities) - set(known):
        raise ProblemError(f"this result has no {name!r}. {suggestion(name, known)}")
    if corrected and not hasattr(result, "at"):
        raise ProblemError("--corrected is for semilinear PDEs and FBSDEs")
    sheet, rows, arguments, _ = points
    names = list(quantities or [name for name in known if name not in _ONLY_IF_ASKED])
    # This also refuses any bad row before the first correction.
    outputs = {
        name: _called(getattr(result, _QUANTITIES[name]), sheet, rows, *arguments)
        for name in dict.fromkeys(["value"] * corrected + names)
    }
    columns = _correct_rows(result, arguments, outputs, output) if corrected else {}
    learned = {name: x for name, x in outputs.items() if not (corrected and name in _ERROR_COLUMNS)}
    if "parameter" in learned:
        learned["low"], learned["high"] = result.band(*arguments)
    elif learned:
        learned["extrapolated"] = _flag_extrapolation(result, arguments, list(learned), output)
    columns |= {n: x for name, array in learned.items() for n, x in numbered(name, array).items()}
    return points.own_columns(columns) | columns


def _flag_extrapolation(
    result: Any, arguments: list[np.ndarray], names: list[str], output: CommandOutput
) -> np.ndarray:
    """If the region cannot be estimated, every row is flagged."""
    is_correctable = hasattr(result, "at") and any(name in _ERROR_COLUMNS for name in names)
    advice = "; --corrected gives values and gradients with error bars" if is_correctable else ""
    warn(f"{', '.join(names)}: from the solution's surfaces, with no error bar{advice}")
    flags = np.ones(len(arguments[0]), bool)
    if output.is_interrupted:
        return flags
    try:
        flags = find_extrapolated_rows(result, *arguments)
    except KeyboardInterrupt:
        output.record_failure("interrupted: every row is marked as extrapolated", INTERRUPTED)
    except Exception as error:
        warn(f"cannot estimate the learned region, so no row is trusted: {describe_error(error)}")
    else:
        if flags.any():
            warn(
                f"{flags.sum():,} of {len(flags):,} rows are outside the region that paths reach, "
                "where the surfaces can be far off; see the column extrapolated"
            )
    return flags


def _correct_rows(
    result: Any, arguments: list[np.ndarray], surfaces: dict[str, np.ndarray], output: CommandOutput
) -> dict[str, Any]:
    """Columns of estimates. The cells of a row that fails, or that Ctrl-C skips, are empty."""
    names = [name for name in _ERROR_COLUMNS if name in surfaces]
    arrays = {
        column: np.full(surfaces[name].shape, np.nan)
        for name in names
        for column in (name, _ERROR_COLUMNS[name])
    }
    converged = np.zeros(len(arguments[0]), bool)
    for index, (t, x) in enumerate(zip(*arguments, strict=True)):
        label = f"row {index + 1} of {len(converged)}"
        with output.catch_failure(f"correct {label}"), warnings.catch_warnings(record=True) as log:
            warnings.simplefilter("always", ConvergenceWarning)
            for name in names:
                if name == "value":
                    estimate = result.at(t, x)
                elif t < result.problem.horizon:
                    estimate = result.gradient_at(t, x)
                else:  # At the horizon the surface is the terminal function itself.
                    estimate = Estimate(surfaces[name][index], 0.0 * surfaces[name][index])
                arrays[name][index] = estimate.value
                arrays[_ERROR_COLUMNS[name]][index] = estimate.error
                print_diagnostic(f"{label}: {name} {estimate}")
            for warning in log:
                print_diagnostic(f"warning: {label}: {warning.message}")
            converged[index] = not any(issubclass(w.category, ConvergenceWarning) for w in log)
        if output.is_interrupted:
            break
    if not converged.all():
        output.exit_code = output.exit_code or NOT_CONVERGED
    columns = {n: x for name, array in arrays.items() for n, x in numbered(name, array).items()}
    cells = {n: [None if math.isnan(x) else x for x in c.tolist()] for n, c in columns.items()}
    return cells | {"converged": converged}


def _shapes(problem: Any) -> dict[str, tuple[int, ...]]:
    """Of each argument after the time."""
    match stated_class(problem).__name__:
        case "ParametricModel":
            return {}
        case "Market":
            return {"x": problem.initial_positions.shape, "w": problem.noise_shape}
    return {"x": (problem.dimension,)}


def _called(function: Callable[..., Any], sheet: Sheet, rows: np.ndarray, *inputs: Any) -> Any:
    """A refusal names the first row that causes it."""
    try:
        return function(*inputs)
    except ProblemError as error:
        if len(rows) == 1:
            raise sheet.fault(rows[0], str(error)) from None
        for half in np.array_split(np.arange(len(rows)), 2):
            _called(function, sheet, rows[half], *(x[half] for x in inputs))
        raise
