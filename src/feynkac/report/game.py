"""What is said about the solution of a game."""

from collections.abc import Iterator

import numpy as np

from feynkac.core.certificates import rounded_up
from feynkac.core.validation import summary
from feynkac.games.problem import Game
from feynkac.games.solution import GameSolution
from feynkac.report import accuracy
from feynkac.report.control import add_hypotheses, add_optimality
from feynkac.report.panels import GREY, Line, Mark, Panel, spans_decades
from feynkac.report.paths import feedback_panels
from feynkac.report.summary import UNASKED, Extras, Report, is_held, with_error


def report(game: Game, solution: GameSolution, extras: Extras) -> Report:
    """The headline value is the first player's cost."""
    result = Report({"players": game.players, "dimension": game.dimension})
    result.add_estimate(solution.estimates[0], solution.scheme, "first player's cost")
    values, errors = _costs(solution)
    result.add("all costs", f"{summary(values)} ± {summary(errors)}", values=values, errors=errors)
    add_optimality(result, solution)
    if extras.computes:
        actions = solution.policy(0.0, game.x0)
        result.add("initial actions", summary(actions.ravel()), initial_actions=actions)
        rows = enumerate(zip(solution.estimates, actions, strict=True))
        result.roster = [("player", "cost (95% error bar)", "initial action")] + [
            (str(player), str(cost), summary(action)) for player, (cost, action) in rows
        ]
    result.fields["stages"] = [stage._asdict() for stage in solution.stages]
    _add_regret(result, solution, extras)
    add_hypotheses(result, solution)
    return result


def _add_regret(result: Report, solution: GameSolution, extras: Extras) -> None:
    """The certificate, or else a lower estimate of what a player gains by deviating."""
    if not (extras.computes or extras.certificate):
        result.add_certificate(None, UNASKED)
        return
    if certificate := solution.certificate:
        result.certificate = certificate
        claim = f"no player gains more than {rounded_up(certificate.epsilon.max())} by deviating"
        if np.isinf(certificate.epsilon).any():
            claim = "no bound on what some player gains by deviating"
        result.add(
            "certificate",
            f"{claim}, in {certificate.scheme} (99% confidence)",
            certificate=certificate,
            no_certificate_reason=None,
        )
        return
    result.add_certificate(None, solution.no_certificate_reason)
    if not (extras.trains or is_held(solution, "best_response_gain")):
        return
    gain = solution.best_response_gain
    result.add(
        "epsilon",
        f"at least about {gain.value.max():.2g}: a lower estimate, from fresh best responses",
        best_response_gain=with_error(gain),
    )


def _costs(solution: GameSolution) -> np.ndarray:
    return np.array([(estimate.value, estimate.error) for estimate in solution.estimates]).T


def panels(solution: GameSolution) -> Iterator[Panel]:
    values, errors = _costs(solution)
    yield accuracy.entries("Each player's cost", "player", "cost", values, errors)
    numbers = [stage.number for stage in solution.stages]
    gains = np.array([stage.epsilon for stage in solution.stages])
    marks: list[Mark] = [Line(numbers, gains.max(axis=1), "largest", style="o-")]
    if np.ptp(gains, axis=1).any():
        marks.insert(0, Line(numbers, gains, "each player", GREY, ".-", 0.6))
    yield Panel(
        "Estimated epsilon by stage",
        "stage of fictitious play",
        "estimated gain from deviating",
        marks,
        "What a best response would save a player, as audited after each stage. It is not a bound.",
        counts=True,
        log_y=spans_decades(gains[gains > 0]),
    )
    yield from feedback_panels(solution, " of the first player")
