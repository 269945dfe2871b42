"""What is said of a result: lines for people, and JSON for programs."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, is_dataclass
from typing import Any, NamedTuple

UNASKED = "bounds cost further work: ask with --certificate"


class Extras(NamedTuple):
    """Figures that cost further work, and so are given only on request."""

    gradient: bool = False
    surface: bool = False
    certificate: bool = False
    computes: bool = True
    """If false, even the usual figures are given only if the result holds them already."""
    trains: bool = True
    """If false, no network is trained for a figure's sake."""


class Headline(NamedTuple):
    """The one `Estimate` that a figure or a page leads with."""

    label: str
    estimate: Any

    @property
    def has_bar(self) -> bool:
        return math.isfinite(self.estimate.error)

    @property
    def text(self) -> str:
        if self.has_bar:
            return f"{self.estimate} (95% error bar)"
        return f"{self.estimate.value:.6g} (no error bar)"


def is_held(result: Any, name: str) -> bool:
    """Whether a figure that is computed on first use has been."""
    return name in vars(result)


def with_error(estimate: Any) -> dict[str, Any]:
    """An `Estimate` as JSON gives it."""
    return {"value": estimate.value, "error": estimate.error}


@dataclass
class Report:
    """`fields` always holds value, error, converged and certificate."""

    fields: dict[str, Any] = field(default_factory=dict)
    lines: list[tuple[str, str]] = field(default_factory=list)
    table: Sequence[Sequence[str]] = ()
    """Rows to print above the lines."""
    headline: Headline | None = None
    roster: Sequence[Sequence[str]] = ()
    """A row for each player or agent, which only a page has room for."""
    certificate: Any = None

    def add(self, label: str, text: str, **fields: Any) -> None:
        """Add one line, and the fields that say the same."""
        self.lines.append((label, text))
        self.fields |= fields

    def add_estimate(self, estimate: Any, scheme: str, label: str = "value") -> None:
        """The headline `Estimate`, the sources of its error, and what it belongs to."""
        self.headline = Headline(label, estimate)
        self.add(label, self.headline.text, value=estimate.value, error=estimate.error)
        parts = ", ".join(f"{name} {part:.2g}" for name, part in estimate.parts.items())
        self.add("error from", parts, parts=estimate.parts)
        self.add("scheme", scheme, scheme=scheme)

    def add_certificate(self, certificate: Any, reason: str | None) -> None:
        """A `Certificate` of a value with its hypotheses, or the reason that there is none."""
        self.fields |= {"certificate": certificate, "no_certificate_reason": reason}
        self.certificate = certificate
        if certificate is not None:
            self.add("certificate", f"{certificate} (99% confidence)")
            if certificate.step_bias:
                self.add("its step bias", f"about {certificate.step_bias:+.2g}, outside the bounds")
            for index, hypothesis in enumerate(certificate.hypotheses):
                self.add("" if index else "hypotheses", hypothesis)

    def text(self) -> str:
        return "\n\n".join(aligned(rows) for rows in (self.table, self.lines) if rows)

    def json(self) -> str:
        return json.dumps(_plain(self.fields), allow_nan=False)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows of cells as columns of plain text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
