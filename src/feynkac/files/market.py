"""Files of kind "market", whose keys are those of `Market`."""

from typing import Annotated, Any

import numpy as np
from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from feynkac.core.errors import ProblemError
from feynkac.files.schema import AbstractProblemFile, Section, Statement, Value
from feynkac.files.scope import Scope


def _stacked(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Values have two axes at most, so a list of matrices is read as one above the other."""

    def is_matrix(item: Any) -> bool:
        return isinstance(item, list) and bool(item) and all(isinstance(r, list) for r in item)

    if isinstance(given, np.ndarray):
        given = given.tolist()
    if isinstance(given, list) and given and all(map(is_matrix, given)):
        if any(len(matrix) != len(matrix[0]) for matrix in given):
            raise ProblemError("each agent's matrix must be square")
        given = [row for matrix in given for row in matrix]
    return validate(given)


class CostSection(Section):
    scale: Value
    exponent: Value | None = None


class DividendSection(Section):
    drift: Value
    volatility: Value


class MarketFile(AbstractProblemFile):
    agents: Value | None = None
    risk_aversion: Value
    endowment_volatility: Annotated[Value, WrapValidator(_stacked)]
    supply: Value
    horizon: Value
    cost: CostSection
    initial_positions: Value | None = None
    volatility: Value | None = None
    dividend: DividendSection | None = None

    def statement(self, scope: Scope) -> Statement:
        keywords: dict[str, Any] = {"risk_aversion": self._risk_aversion(scope)}
        keywords |= scope.constants(self, "endowment_volatility", "supply", "horizon")
        keywords |= scope.constants(self, "initial_positions", "volatility")
        endowments = keywords["endowment_volatility"]
        if endowments.ndim == 2 and len(endowments) % endowments.shape[1] == 0:
            noises = endowments.shape[1]
            keywords["endowment_volatility"] = endowments.reshape(-1, noises, noises)
        cost, dividend = scope.table("cost", self.cost), scope.table("dividend", self.dividend)
        self.refuse_stray_keys(scope.used)

        from feynkac.markets.market import Dividend, Market, PowerCost

        keywords["cost"] = PowerCost(**cost)
        keywords["dividend"] = Dividend(**dividend) if dividend else None
        return Market, keywords

    def _risk_aversion(self, scope: Scope) -> np.ndarray:
        """This also settles d, the number of agents, in `scope`."""
        if self.agents is None:
            aversion = scope.constant("risk_aversion", self.risk_aversion)
            scope.set_dimension(aversion.size)
            return aversion
        agents = scope.count("agents", self.agents)
        scope.set_dimension(agents)
        aversion = scope.constant("risk_aversion", self.risk_aversion)
        if aversion.shape not in {(), (agents,)}:
            raise ProblemError(f"agents is {agents}, but risk_aversion has shape {aversion.shape}")
        return np.broadcast_to(aversion, agents)
