import numpy as np
import pytest

import feynkac as fk

ONE_ASSET = {
    "risk_aversion": [1, 2],
    "endowment_volatility": [1, -1],
    "supply": 3,
    "horizon": 1,
    "cost": fk.PowerCost(1, 1.5),
    "volatility": 1,
}
TWO_ASSETS = {"volatility": [[1, 0], [0.5, 1]], "endowment_volatility": np.ones((2, 2, 2))}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"risk_aversion": [1, 0]}, "risk_aversion must be positive; got 0"),
        ({"risk_aversion": [1, np.nan]}, "risk_aversion must be finite"),
        ({"risk_aversion": [1], "endowment_volatility": [1]}, "at least two agents"),
        ({"risk_aversion": 1}, "at least two agents"),
        ({"risk_aversion": np.ones(3000)}, "at most 2,000"),
        ({"endowment_volatility": [1, 2, 3]}, r"endowment_volatility must have shape \(2,\).*\(3,"),
        ({"initial_positions": [1, 1, 1]}, r"initial_positions must have shape \(2,\)"),
        ({"initial_positions": [1, 1]}, "must sum to the supply, 3; they sum to 2"),
        ({"volatility": 0}, "volatility must be positive; got 0"),
        ({"volatility": -1}, "volatility must be positive; got -1"),
        ({"volatility": None}, "either volatility.*neither"),
        ({"dividend": fk.Dividend(1, 1)}, "either volatility.*both"),
        ({"volatility": None, "dividend": (1, 1)}, "dividend must be a Dividend"),
        ({"horizon": 0}, "horizon must be positive"),
        ({"supply": [1, 2]}, r"supply must be one number, or one per asset \(1\)"),
        ({"cost": 0.1}, "cost must be a PowerCost"),
        ({"cost": fk.PowerCost([1, 2])}, r"cost scale must be one number, or one per asset \(1\)"),
        (TWO_ASSETS | {"volatility": [[1, 1], [2, 2]]}, "positive definite.*rank 1"),
        (TWO_ASSETS | {"endowment_volatility": [1, -1]}, r"shape \(2, 2, 2\)"),
        (TWO_ASSETS | {"cost": [fk.PowerCost(1)] * 3}, r"one PowerCost per asset \(2\); got 3"),
        (TWO_ASSETS | {"initial_positions": [[1, 1], [2, 1]]}, "must sum to the supply"),
    ],
)
def test_bad_markets_are_refused_by_name(changes, message):
    with pytest.raises(fk.ProblemError, match=message):
        fk.Market(**ONE_ASSET | changes)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fk.PowerCost(0, 2), "cost scale must be positive; got 0"),
        (lambda: fk.PowerCost(1, 1), "exponent must be above 1 and at most 2; got 1"),
        (lambda: fk.PowerCost(1, 2.5), "exponent must be above 1 and at most 2; got 2.5"),
        (lambda: fk.Dividend(1, 0), "dividend volatility must be positive"),
        (lambda: fk.CertificateDescent(control_variate="quadric"), "Did you mean 'quadratic'"),
        (lambda: fk.CostMinimisation(iterations=0), "iterations must be from 1"),
        (lambda: fk.solve(fk.Market(**ONE_ASSET), fk.Regression()), "method must be Certificate"),
        (lambda: fk.solve(fk.Market(**ONE_ASSET), warm_start=1), "warm_start must be the solution"),
        (lambda: fk.solve(fk.Market(**ONE_ASSET | {"horizon": 1e30})), "one system of units"),
        (lambda: fk.certify("market", None), "problem must be one of .*Market"),
    ],
)
def test_bad_parts_are_refused_by_name(build, message):
    with pytest.raises(fk.ProblemError, match=message):
        build()


def test_positions_default_to_shares_of_risk_tolerance():
    np.testing.assert_allclose(fk.Market(**ONE_ASSET).initial_positions, [2, 1])
    several = fk.Market(**ONE_ASSET | TWO_ASSETS | {"supply": [3, 6]})
    np.testing.assert_allclose(several.initial_positions, [[2, 4], [1, 2]])


def test_a_market_keeps_its_own_unchangeable_numbers():
    aversion = np.array([1.0, 2.0])
    market = fk.Market(**ONE_ASSET | {"risk_aversion": aversion})
    aversion[0] = -1
    assert market.risk_aversion[0] == 1
    with pytest.raises(ValueError, match="read-only"):
        market.risk_aversion[0] = -1


def test_a_large_market_prints_in_one_line():
    crowd = {"risk_aversion": np.ones(1000), "endowment_volatility": np.arange(1000)}
    assert len(repr(fk.Market(**ONE_ASSET | crowd))) < 120
