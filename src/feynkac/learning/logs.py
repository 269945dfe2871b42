"""Logged episodes, from a CSV file or a data frame."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from feynkac.core.errors import ProblemError, warn
from feynkac.core.headings import plain
from feynkac.core.numerals import MISSING
from feynkac.core.sheets import Columns, Sheet
from feynkac.core.validation import outside_horizon
from feynkac.learning.model import ParametricModel
from feynkac.learning.transitions import Transitions, compute_parameter_times

_USUAL_HEADING = re.compile(r"episode|t|time|[xu]\d*|rho|cost")
_EPISODE_HEADING = re.compile(
    r"(episode|ep|run|trajectory|traj|path|rollout|trial|batch|series|session|experiment|seed)"
    r"(id|index|idx|number|num|no|name)?|id"
)
_DUPLICATE_TOLERANCE = 1e-6
"""Two times of an episode are duplicates if they differ by less than this times the mean step."""


@dataclass(frozen=True, repr=False, eq=False)
class Log:
    """A log, and the headings of its columns where they are not the usual ones.

    Each row holds a time, the state then, and the control that acted from then until the episode's
    next row. An episode's last row needs no control. Rows may come in any order.

    Args:
        source: A CSV path, or a pandas or Polars data frame.
        episode: By default "episode". A log with no such column is one episode.
        time: By default "t" or "time".
        states: By default "x1", "x2", ..., or just "x".
        controls: By default "u1", "u2", ..., or just "u".
        trial: For costs mode, which reads one row per episode: its trial value.
        cost: For costs mode: the episode's total cost.
        decimal: "." or ",", for a file whose numbers could be read with either.
    """

    source: Any
    _: KW_ONLY
    episode: str | None = None
    time: str | None = None
    states: Sequence[str] | str = ()
    controls: Sequence[str] | str = ()
    trial: str = "rho"
    cost: str = "cost"
    decimal: str | None = None

    def transitions(self, model: ParametricModel, scheme: str = "continuous") -> Transitions:
        """The steps between each episode's rows."""
        sheet = self._sheet()
        time = sheet.require(self.time) if self.time else sheet.require("t", "time")
        episode = sheet.require(self.episode) if self.episode else sheet.find("episode")
        states = _numbered(sheet, "x", "states", _listed(self.states))
        controls = _numbered(sheet, "u", "controls", _listed(self.controls))
        if len(controls) != model.controls:
            raise ProblemError(
                f"the model has {model.controls} control(s), but {sheet.name} has {len(controls)}"
            )
        columns = sheet.read([time, *states, *controls], episode, optional=controls)
        if episode is None:
            _require_single_episode(sheet, {time, *states, *controls})
        rows, (t, *values) = columns.rows, columns.numbers
        if (outside := outside_horizon(t, model.horizon)).any():
            raise sheet.fault(
                rows[outside.argmax()],
                f"the time {t[outside.argmax()]:g} is not from 0 to the model's horizon, "
                f"{model.horizon:g}. Count each episode's time in the horizon's units",
            )
        episode_indices = _episode_numbers(sheet, columns)
        start, end, episodes = _pairs(sheet, columns, episode_indices)
        start, end = _drop_duplicate_steps(sheet, columns, start, end)
        times = compute_parameter_times(t[start], t[end] - t[start], scheme)
        order = np.argsort(times, kind="stable")
        start, end = start[order], end[order]
        for place, u in zip(controls, values[len(states) :], strict=True):
            if (empty := np.isnan(u[start])).any():
                cause = f"{sheet.headings[place]!r} is missing, and its episode goes on"
                raise sheet.fault(rows[start[empty]].min(), cause)
        d = len(states)
        table = np.empty((len(start), 2 + 2 * d + len(controls)))
        for column, changes in enumerate([t, *values[:d]]):
            first, second = (0, 1) if column == 0 else (1 + column, 1 + d + column)
            table[:, first] = before = changes[start]
            table[:, second] = changes[end] - before
        for column, u in enumerate(values[d:], 2 + 2 * d):
            table[:, column] = u[start]
        return Transitions(
            table, d, episodes, scheme, episode_indices[start], rows[end], sheet.where
        )

    def costs(self) -> np.ndarray:
        """Rows of [rho, cost]."""
        sheet = self._sheet()
        places = [sheet.require(self.trial), sheet.require(self.cost)]
        episode = sheet.require(self.episode) if self.episode else sheet.find("episode")
        rows, numbers, labels = sheet.read(places, episode)
        if labels is not None and labels.n_unique() < len(rows):
            row = rows[labels.is_first_distinct().to_numpy().argmin()]
            raise sheet.fault(row, "this episode has come before; costs need one row for each")
        return np.column_stack(numbers)

    def _sheet(self) -> Sheet:
        given = [self.episode, self.time, self.trial, self.cost]
        given += [*_listed(self.states), *_listed(self.controls)]
        if not all(isinstance(name, str | None) for name in given):
            raise ProblemError(f"a log's columns are named by their headings; got {given}")
        names = {plain(name) for name in given if name}
        return Sheet(
            self.source, lambda h: h in names or bool(_USUAL_HEADING.fullmatch(h)), self.decimal
        )

    def __repr__(self) -> str:
        is_path = isinstance(self.source, str | PathLike)
        return f"Log({self.source if is_path else type(self.source).__name__})"


def _listed(names: Sequence[str] | str) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _numbered(sheet: Sheet, letter: str, option: str, names: list[str]) -> list[int]:
    """The places of the named columns, or else of x1, x2, ..."""
    if names:
        return [sheet.require(name) for name in names]
    return sheet.numbered(letter, option, f", or be named by the option `{option}`")


def _require_single_episode(sheet: Sheet, used_indices: set[int]) -> None:
    """Refuse a log with no episode column if an unused column appears to be one."""
    for index, heading in enumerate(sheet.headings):
        if index not in used_indices and _EPISODE_HEADING.fullmatch(plain(heading)):
            (labels,) = sheet.text([index])
            if 1 < (label_count := len(set(labels))) <= len(labels) / 2:
                raise ProblemError(
                    f"{sheet.name}: no column is headed 'episode', but {heading!r} divides the "
                    f"rows into {label_count:,} groups. If they are episodes, give "
                    f"episode={heading!r}; if the log is one episode, remove that column"
                )


def _drop_duplicate_steps(
    sheet: Sheet, columns: Columns, start: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Drop the steps between near-duplicate times. Selection on dt alone biases no estimate."""
    dt = columns.numbers[0][end] - columns.numbers[0][start]
    is_duplicate = dt < _DUPLICATE_TOLERANCE * dt.mean()
    if is_duplicate.any():
        index = is_duplicate.argmax()
        cause = (
            f"its time is only {dt[index]:.2g} after that of "
            f"{sheet.where(columns.rows[start[index]])}, and the mean step is {dt.mean():.2g}"
        )
        message = sheet.fault(columns.rows[end[index]], cause)
        warn(f"{message}; {is_duplicate.sum():,} such step(s) are left out as duplicates")
    return start[~is_duplicate], end[~is_duplicate]


def _pairs(
    sheet: Sheet, columns: Columns, episode: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Where each step starts and ends, in order of time, and the number of episodes."""
    rows, t = columns.rows, columns.numbers[0]
    by_time = np.argsort(t, kind="stable")
    order = by_time[np.argsort(episode[by_time], kind="stable")]
    goes_on = np.diff(episode[order]) == 0
    following = np.full(len(t), -1)
    following[order[:-1][goes_on]] = order[1:][goes_on]
    start = by_time[following[by_time] >= 0]
    end = following[start]
    if (twice := t[start] == t[end]).any():
        first, second = start[twice][0], end[twice][0]
        cause = f"its episode already has the time {t[first]:g}, on {sheet.where(rows[first])}"
        advice = ". No column is headed 'episode'" * (columns.labels is None)
        raise sheet.fault(rows[second], cause + advice)
    lone = np.bincount(episode)[episode] == 1
    if lone.any():
        cause = "this is its episode's only row, so it holds no step"
        message = sheet.fault(rows[lone.argmax()], cause)
        if lone.all():
            raise message
        warn(f"{message}; {lone.sum():,} such row(s) are left out")
    return start, end, int(episode.max() + 1 - lone.sum())


def _episode_numbers(sheet: Sheet, columns: Columns) -> np.ndarray:
    if columns.labels is None:
        return np.zeros(len(columns.rows), np.uint32)
    lengths, labels = columns.labels.rle().struct.unnest().get_columns()
    if labels.dtype == pl.String:
        is_missing = labels.str.contains(f"(?i)^(?:{MISSING.pattern})$").to_numpy()
        if is_missing.any():
            row = columns.rows[np.repeat(is_missing, lengths.to_numpy()).argmax()]
            raise sheet.fault(row, "the episode is missing")
        labels = labels.str.replace(r"^(\d+)[.,]0+$", "${1}")
    return np.repeat(labels.rank("dense").to_numpy() - 1, lengths.to_numpy())
