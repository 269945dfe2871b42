"""Results as HTML: a whole page, and a few lines for a notebook. Every text is escaped."""

import base64
import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

import feynkac
from feynkac import catalogue
from feynkac.core.validation import summary
from feynkac.report import accuracy, convergence
from feynkac.report.panels import Panel
from feynkac.report.subjects import Subject
from feynkac.report.summary import UNASKED, Report

LONGEST_VALUE = 2000
_OPTIONS = ("rtol", "atol", "steps", "seed", "effort", "dtype")
_WITH_THE_ESTIMATE = {"error from", "scheme", "error bar", "training"}
_WITH_THE_CERTIFICATE = {
    "its step bias",
    "summed epsilon",
    "terminal loss",
    "dividend mismatch",
}
_IN_THE_ROSTER = {"all costs", "initial actions", "initial rates"}
_HYPOTHESES = {"certificate", "hypotheses", ""}
_NOT_COMPUTED = (
    "it costs further work, and has not been computed. Read solution.certificate, or solve with "
    "--certificate"
)


def page(result: Any, title: str | None = None) -> str:
    """One self-contained HTML page, with no scripts and no outside resources."""
    subject = Subject.of(result)
    report, origin = subject.report(), getattr(subject.problem, "origin", None)
    budget, listed = accuracy.budget(report), catalogue.source_of(subject.problem)
    return _rendered(
        "page.html",
        subject,
        report,
        title=title or (origin and origin.path.name) or (listed and listed[0]) or subject.name,
        budget=budget,
        sources=budget and [(name, accuracy.SOURCES.get(name, "")) for name in budget.rows],
        certified=accuracy.certified(report),
        panels=subject.panels(),
        convergence=list(convergence.panels(result)),
        file=origin and origin.path.name,
        stated=list(_stated(origin.document) if origin else _described(subject.problem)),
        settings=list(_settings(result)),
        version=feynkac.__version__,
    )


def display(result: Any) -> str:
    """The figures that a result holds already, as a small table. It computes nothing more."""
    subject = Subject.of(result)
    return _rendered("display.html", subject, subject.report(computes=False))


def _rendered(template: str, subject: Subject, report: Report, **more: Any) -> str:
    reason, said = report.fields.get("no_certificate_reason"), dict(report.lines)
    elsewhere = _WITH_THE_ESTIMATE | _WITH_THE_CERTIFICATE | _HYPOTHESES | _IN_THE_ROSTER
    if report.headline:
        elsewhere |= {report.headline.label}
    return (
        _environment()
        .get_template(template)
        .render(
            name=subject.name,
            converged=subject.result.converged,
            status=_status(subject, said),
            report=report,
            said=said,
            proven=report.certificate and accuracy.in_words(report),
            no_certificate=_NOT_COMPUTED if reason == UNASKED else reason,
            certificate_lines=[line for line in report.lines if line[0] in _WITH_THE_CERTIFICATE],
            other_lines=[line for line in report.lines if line[0] not in elsewhere],
            **more,
        )
    )


def _status(subject: Subject, said: Mapping[str, str]) -> str:
    """Where no error bar exists, "converged" would claim too much."""
    if "training" in said:
        return f"training {said['training']}"
    return "converged" if subject.result.converged else "NOT converged"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("feynkac.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["image"] = _image
    return environment


def _image(panel: Panel) -> str:
    from feynkac.report.drawing import svg_of

    return "data:image/svg+xml;base64," + base64.b64encode(svg_of(panel)).decode()


def _stated(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """A problem file's keys and values, with any overrides, under the names that --set takes."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _stated(value, f"{prefix}{key}.")
            continue
        text = value
        if not isinstance(value, str):
            text = json.dumps(value, ensure_ascii=False, default=lambda x: np.asarray(x).tolist())
        yield prefix + key, text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]} …"


def _described(problem: Any) -> Iterator[tuple[str, str]]:
    if problem is not None:
        yield "problem", repr(problem)
        yield from ((name, summary(value)) for name, value in problem.parameters.items())


def _settings(result: Any) -> Iterator[tuple[str, str]]:
    if method := getattr(result, "method", None):
        yield "method", type(method).__name__
    for name in _OPTIONS:
        if (value := getattr(getattr(result, "options", None), name, None)) is not None:
            yield name, str(value)
