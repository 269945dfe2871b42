"""The catalogue's problems, under the module that builds each.

A builder is the function with the problem's name, underscores for hyphens. Its keyword arguments
are the problem's settings.
"""

from feynkac.catalogue.entry import Listing

CONTENTS: dict[str, list[Listing]] = {
    "options": [
        Listing("black-scholes", "1a", "European call on one asset"),
        Listing("geometric-basket", "1b", "Call on a geometric basket of 100 correlated assets"),
        Listing("arithmetic-basket", "1c", "Call on the sum of 100 independent assets"),
        Listing("geometric-asian", None, "Asian call, with the running average as a state"),
    ],
    "counterparty": [
        Listing("cva-call", "2a", "Counterparty adjustment of a call on one asset"),
        Listing("cva-digital", "2b", "Digital swap with counterparty risk"),
        Listing("cva-forward", "2c", "Forward on 100 correlated assets with counterparty risk"),
        Listing("cva-basket", None, "Call on 10 correlated assets with counterparty risk"),
    ],
    "classics": [
        Listing("hjb", "3", "Hamilton-Jacobi-Bellman equation in 100 dimensions"),
        Listing("allen-cahn", "4", "Allen-Cahn equation in 100 dimensions"),
        Listing("sine-gordon", "4", "The Allen-Cahn problem with the driver sin y"),
        Listing("rational-reaction", "4", "The same with the driver (1 - y^2)/(1 + y^2)"),
        Listing("default-risk", "5", "Worst of 100 assets, with default risk"),
    ],
    "rates": [
        Listing("two-rates-max", "6a", "Spread on the best of 100 assets, with dearer borrowing"),
        Listing("two-rates-spread", "6b", "Spread on one asset, with dearer borrowing"),
        Listing("two-rates-basket", "6c", "Spread on 100 correlated assets, with dearer borrowing"),
    ],
    "manufactured": [
        Listing("burgers", "7", "Burgers-type equation in 50 dimensions"),
        Listing("barenblatt", "8a", "Black-Scholes-Barenblatt equation in 100 dimensions"),
        Listing("quadratic-gradient", "8b", "Driver quadratic in z, in 100 dimensions"),
        Listing("reaction-diffusion", "8c", "Oscillating solution in 100 dimensions"),
        Listing("bounded-cosine", "9", "Driver quadratic in y z, in 50 dimensions"),
        Listing("unbounded-cosine", "10", "Fast oscillations in 5 dimensions; harder with more"),
    ],
    "steering": [
        Listing("two-wells", "11", "Steering to either of two targets in 20 dimensions"),
        Listing("jumping-payoff", None, "A payoff that jumps, under the driver -|z|/2"),
    ],
    "exercise": [
        Listing("product-put", "12", "Bermudan put on the product of 10 assets"),
        Listing("american-put", "12", "American put on one asset, or on a product"),
        Listing("max-call", "13", "Bermudan call on the best of 5 assets"),
    ],
    "portfolios": [
        Listing("merton", "14a", "Portfolio choice with exponential utility"),
        Listing("factor-portfolio", "14b", "The same with four stochastic factors"),
        Listing("long-only-portfolio", "14c", "Ten assets, with no borrowing or short sales"),
        Listing("uncertain-volatility", "15a", "Worst-case price of a spread on one asset"),
        Listing("uncertain-basket", "15b", "The same on a basket of 10 assets"),
    ],
    "regulators": [
        Listing("linear-quadratic", "16", "Linear-quadratic control of 20 states"),
        Listing("box-control", "17", "Control of 10 states with bounded actions"),
    ],
    "coupled": [
        Listing("coupled-sine", "T1", "Fully coupled FBSDE in one dimension"),
        Listing("coupled-cubic", "T2", "FBSDE in 5 dimensions whose noise depends on Y"),
        Listing("bender-zhang", "T3", "FBSDE in 10 dimensions whose noise is proportional to Y"),
        Listing("pontryagin", "T4", "Optimality system of linear-quadratic, with a vector Y"),
    ],
    "banks": [
        Listing("inter-bank", None, "Game of 10 banks that borrow and lend"),
        Listing("asymmetric-game", None, "Linear-quadratic game of unequal players"),
    ],
    "trading": [
        Listing("market-two", None, "Two agents who trade under a power cost"),
        Listing("market-three", None, "Three agents, whose return has no formula"),
        Listing("market-ten", None, "Ten agents"),
        Listing("market-crowd", None, "A hundred agents"),
        Listing("market-assets", None, "Ten agents and ten correlated assets"),
        Listing("market-dividend", None, "Two agents, with price and volatility endogenous"),
        Listing("market-dividend-ten", None, "Ten agents, with price and volatility endogenous"),
        Listing("market-equities", None, "Two agents, calibrated to equities in days and shares"),
    ],
}
