from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from families.wells import compute_line_value

import feynkac as fk
from feynkac.catalogue import banks
from feynkac.games import solver

LQ = banks.unequal_players()
STEPS = 10


@pytest.fixture(scope="module")
def game():
    plain = LQ.game()
    return fk.Game(**plain._keywords(), parameters=plain.parameters | {"gain": np.zeros((3, 4))})


@pytest.mark.slow
def test_unequal_players_reach_the_coupled_riccati_equilibrium(game, assert_covers):
    solution = fk.solve(game, rtol=0.01)
    curvatures, levels = LQ.riccati(1.0)
    for estimate, truth in zip(
        solution.estimates, curvatures @ LQ.x0 @ LQ.x0 + levels, strict=True
    ):
        assert_covers(estimate, truth, 0.012)
    states = np.random.default_rng(0).normal(0.6 * LQ.x0, 0.25, (100, 4))
    best = -states @ LQ.gains(LQ.riccati(0.5)[0]).T
    assert np.linalg.norm(solution.policy(0.5, states)[..., 0] - best) < 0.03 * np.linalg.norm(best)
    assert solution.stages[-1].epsilon.max() < solution.stages[0].epsilon.max() / 10


@pytest.mark.slow
def test_fictitious_play_returns_its_best_stage(game, monkeypatch):
    train_stage = solver._stage

    def damage_third_stage(trainer, *arguments):
        state, policy, critic = train_stage(trainer, *arguments)
        if sum(record.stage == "audit" for record in trainer.recorder.history) == 2:
            weights = replace(policy.weights, polynomial=0 * policy.weights.polynomial)
            policy = replace(policy, weights=weights)
        return state, policy, critic

    monkeypatch.setattr(solver, "_stage", damage_third_stage)
    with pytest.warns(fk.ConvergenceWarning):
        solution = fk.solve(game, fk.FictitiousPlay(stages=3, training_steps=30), effort=0.01)
    assert solution._assessment.step < solution.stages[-1].step
    curvatures, levels = LQ.riccati(1.0)
    expected = curvatures @ LQ.x0 @ LQ.x0 + levels
    assert all(
        abs(x.value - y) <= x.error for x, y in zip(solution.estimates, expected, strict=True)
    )


def test_each_player_leaves_a_costlier_well(assert_covers):
    def evaluate_terminal(x):
        return (x**2 - 1) ** 2 + x + 2

    def evaluate_costs(x):
        return evaluate_terminal(x) + 0.01 * (x[0] - x[1]) ** 2

    wells = fk.Game(
        [1.0, 1.0],
        2.0,
        2,
        fk.Reals(1),
        lambda t, x, a: a[:, 0],
        lambda t, x: 0.1,
        lambda t, x, a: a[:, 0] ** 2 / 2,
        evaluate_costs,
    )
    solution = fk.solve(wells, rtol=0.01)
    # In the same well the coupling adds about 2e-5. In the initial well each cost is 2.94.
    for estimate in solution.estimates:
        assert_covers(estimate, compute_line_value(evaluate_terminal, 1.0, 0.1, 2.0), 0.012)
    assert solution.converged and "local optimum" in repr(solution)


def exact_regrets(gain):
    """In the Euler game, against the others' linear strategies."""
    h, regrets = 1 / STEPS, []
    for i in range(3):
        push, costs = LQ.B[:, i], []
        free = np.eye(4) + h * (LQ.A - LQ.B @ gain + np.outer(push, gain[i]))
        for best in (False, True):
            P, level = LQ.G[i], 0.0
            for _ in range(STEPS):
                own = push @ P @ free / (LQ.r[i] + h * push @ P @ push) if best else gain[i]
                closed = free - h * np.outer(push, own)
                level += h * np.trace(LQ.sigma.T @ P @ LQ.sigma)
                P = h * (LQ.Q[i] + LQ.r[i] * np.outer(own, own)) + closed.T @ P @ closed
            costs.append(LQ.x0 @ P @ LQ.x0 + level)
        regrets.append(costs[0] - costs[1])
    return np.array(regrets)


@pytest.mark.parametrize(("mean", "deviation"), [(0.0, 0.0), (0.0, 1.0), (8.0, 0.0)])
@pytest.mark.slow
def test_epsilon_covers_flat_random_and_large_strategies(game, mean, deviation):
    equilibrium = LQ.gains(LQ.riccati(0.5)[0])
    gain = equilibrium * np.random.default_rng(0).normal(mean, deviation, equilibrium.shape)
    certificate = fk.certify(game.with_parameters(gain=gain), linear_strategies, steps=STEPS)
    assert np.all(certificate.epsilon >= exact_regrets(gain))


def linear_strategies(t, x, *, gain):
    return -gain @ x


@pytest.mark.parametrize("strength", [0.5, 1.0, 1.6])
@pytest.mark.slow
def test_epsilon_is_never_below_the_exact_regret(game, strength):
    gain = strength * LQ.gains(LQ.riccati(0.5)[0])
    certificate = fk.certify(game.with_parameters(gain=gain), linear_strategies, steps=STEPS)
    assert np.all(certificate.epsilon >= exact_regrets(gain))
    # The first player's actions are so cheap that a few paths can carry her exponential mean.
    assert np.all(certificate.epsilon[1:] < 10 * exact_regrets(gain)[1:] + 0.05)


@pytest.fixture(scope="module")
def manual(run_example):
    return run_example("games")


# The catalogue's banks also share a noise, which moves no gap.
BANK_COST = fk.catalogue.get("inter-bank", players=3).reference.value / (1 - 0.2**2)


@pytest.mark.slow
def test_the_manuals_banks_reach_their_closed_form(manual, assert_covers):
    solution, x = manual["solution"], jnp.array([0.5, -0.3, 0.1])
    assert_covers(solution.estimates[2], BANK_COST, 0.012)
    np.testing.assert_allclose(solution.policy(0.4, x), banks.bank_policy(0.4, x), atol=0.005)
    assert solution.best_response_gain.value.max() <= solution.certificate.epsilon.min()
    assert solution.certificate.epsilon.max() < 0.01 * BANK_COST


@pytest.mark.slow
def test_stages_by_deep_bsde(manual, assert_covers):
    method = fk.FictitiousPlay("bsde", stages=2, training_steps=60)
    solution = fk.solve(manual["banks"], method, rtol=0.05)
    assert_covers(solution.estimates[0], BANK_COST, 0.06)
    assert len(solution.stages) == 2


def crowd(weights, by_player):
    """Three players with a position and a velocity each, after one common coordinate."""

    def parts(x):
        return x[1:].reshape(3, 2).T if by_player else x[1:].reshape(2, 3)

    def drift(t, x, a):
        rates = jnp.stack([parts(x)[1], a[:, 0] - x[0]])
        return jnp.append(-x[0], rates.T if by_player else rates)

    def terminal(x):
        return np.array(weights) * (parts(x)[0] - parts(x)[0].mean()) ** 2

    return fk.Game(
        np.arange(7.0),
        1.0,
        3,
        fk.Reals(1),
        drift,
        lambda t, x: 1.0,
        lambda t, x, a: a[:, 0] ** 2,
        terminal,
        symmetric=True,
    )


@pytest.mark.parametrize("by_player", [True, False])
def test_the_layout_of_a_symmetric_game_is_found(by_player):
    private = crowd([1, 1, 1], by_player).seating.private(np.arange(7))
    assert private.tolist() == ([[1, 2], [3, 4], [5, 6]] if by_player else [[1, 4], [2, 5], [3, 6]])


def test_false_symmetry_and_wrong_shapes_are_refused(game):
    with pytest.raises(fk.ProblemError, match="declared symmetric, but relabelling"):
        crowd([1, 1, 1.001], True)
    with pytest.raises(fk.ProblemError, match=r"terminal\(x\) must return shape \(3,\)"):
        fk.Game(**game._keywords() | {"terminal": lambda x: x}, parameters=game.parameters)
