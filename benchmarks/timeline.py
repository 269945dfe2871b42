"""How one PDE solve's time divides: `python benchmarks/timeline.py NAME RTOL` prints JSON.

The solve is run twice with one seed. The second does the same work, less tracing and compiling.
"""

import json
import math
import sys
import time
from collections import Counter
from itertools import pairwise


def product_flops(jaxpr, turns):
    """Operations in a program's matrix products. Loops of unknown length take `turns`."""
    from jax.extend.core import jaxprs_in_params

    total = 0
    for equation in jaxpr.eqns:
        name, options = equation.primitive.name, equation.params
        if name == "dot_general":
            (summed, _), _ = options["dimension_numbers"]
            inner = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * inner * equation.outvars[0].aval.size
        repeats = turns if name == "while" else options.get("length", 1)
        total += repeats * sum(product_flops(part, turns) for part in jaxprs_in_params(options))
    return total


def step_flops(solution):
    """Of one training step on the coarsest grid: a walk, and the gradient of the loss."""
    import jax

    from feynkac.core.randomness import derive_seed
    from feynkac.pde.learning import Batch, regression_loss
    from feynkac.pde.paths import starts, walk
    from feynkac.pde.stretches import Grid

    setting = solution._budget.setting
    problem, network, scheme = setting.problem, setting.network, setting.scheme
    start = starts(0.0, setting.survey.origin.point)
    walked = walk.trace(problem, network, scheme, Grid(1), start, derive_seed(0))
    batch = Batch.of(problem, network.scales, walked.out_info, 1)
    gradient = jax.jit(jax.grad(regression_loss)).trace(network.weights, batch)
    return sum(product_flops(traced.jaxpr.jaxpr, scheme.moves) for traced in (walked, gradient))


def peak_flops(size=2048):
    """The best rate of a large float32 matrix product, by NumPy or by JAX, on all cores."""
    import jax
    import numpy as np

    matrix, seconds = np.ones((size, size), "float32"), []
    for array in (matrix, jax.device_put(matrix)):
        for _ in range(5):
            started = time.perf_counter()
            jax.block_until_ready(array @ array)
            seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def main(name, rtol):
    started = time.perf_counter()
    import feynkac as fk
    import feynkac.pde.solver

    problem, imported = fk.catalogue.get(name).problem, time.perf_counter()
    fk.solve(problem, rtol=float(rtol))
    marks = [(time.perf_counter(), None)]
    solution = fk.solve(
        problem, rtol=float(rtol), progress=lambda r: marks.append((time.perf_counter(), r))
    )
    spent, paces = Counter(), []
    for (before, last), (now, record) in pairwise(marks):
        spent[record.stage == "learn"] += now - before
        if last and last.stage == record.stage == "learn" and record.step > last.step:
            paces.append((now - before) / (record.step - last.step))
    seconds = {
        "import": imported - started,
        "compile": marks[0][0] - imported - spent.total(),
        "learn": spent[True],
        "sample": spent[False],
    }
    rates = {"step": paces[0], "flops": step_flops(solution), "peak": peak_flops()}
    print(json.dumps(seconds | rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
