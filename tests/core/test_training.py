import jax.numpy as jnp
import numpy as np
import optax
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import feynkac as fk
from feynkac.core.archives import Archive
from feynkac.core.checkpoints import Journal, journalled
from feynkac.core.history import Recorder
from feynkac.core.randomness import stream
from feynkac.core.training import DEFAULT_OPTIMISER, Training, train

MIXING = np.linalg.qr(stream(0).standard_normal((12, 12)))[0] * np.logspace(0, -2, 12)[:, None]
TRUTH = stream(1).standard_normal((12, 3)) / 3


def squared_miss(weights, inputs):
    return jnp.mean((inputs @ (weights - TRUTH)) ** 2)


def fit(draw, recorder=None):
    start = Training(np.zeros((12, 3)))
    recorder = recorder or Recorder()
    options = {"steps": 400, "learning_rate": 0.05, "recorder": recorder}
    return train(squared_miss, lambda _: draw, start, **options)


def inputs(weights, step):
    return stream(2, step).standard_normal((64, 12)) @ MIXING


def test_a_regression_of_condition_ten_thousand_is_solved():
    recorder = Recorder()
    np.testing.assert_allclose(fit(inputs, recorder).weights, TRUTH, atol=0.01)
    assert recorder.history[-1].step == 400


def test_a_bad_batch_is_skipped():
    trained = fit(lambda weights, step: inputs(weights, step) * (np.nan if step == 77 else 1))
    np.testing.assert_allclose(trained.weights, TRUTH, atol=0.01)


def test_nothing_but_bad_batches_raises():
    with pytest.raises(fk.DivergenceError, match="diverged by step 50"):
        fit(lambda weights, step: np.nan * inputs(weights, step))


def test_the_optimiser_takes_the_same_steps_on_the_host_as_compiled():
    def draw(weights, step):  # Gradients of full rank leave no eigenvector to rounding.
        return stream(3, step).standard_normal((64, 3))

    def run(optimiser):
        options = {"steps": 12, "learning_rate": 0.05, "recorder": Recorder()}
        start = Training(np.zeros((3, 3)))
        return train(small_miss, lambda _: draw, start, optimiser=optimiser, **options)

    host, compiled = run(DEFAULT_OPTIMISER), run(optax.GradientTransformation(*DEFAULT_OPTIMISER))
    assert host.weights.dtype == compiled.weights.dtype == np.float32
    assert np.abs(host.weights).max() > 0.1
    np.testing.assert_allclose(host.weights, compiled.weights, atol=2e-3)


def test_an_optimiser_whose_state_holds_a_random_key_resumes():
    def run(journal, steps):
        optimiser = optax.noisy_sgd(0.01, key=0)
        options = {"steps": steps, "learning_rate": None, "recorder": Recorder()}
        with journalled(journal):
            start = Training(np.zeros((12, 3)))
            return train(squared_miss, lambda _: inputs, start, optimiser=optimiser, **options)

    def interrupt():
        raise KeyboardInterrupt

    interrupted = Journal([])
    interrupted.write_if_due = interrupt
    with pytest.raises(KeyboardInterrupt):
        run(interrupted, 450)
    entries = Journal.entries_of(Archive("checkpoint", *interrupted.packed()))
    assert entries[0].done == 400
    np.testing.assert_array_equal(run(Journal(entries), 450).weights, run(None, 450).weights)


def small_miss(weights, inputs):
    return jnp.mean((inputs @ (weights - TRUTH[:3])) ** 2)


def test_blas_gets_its_threads_back_even_after_a_failure():
    def threads():
        return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}

    def failing(weights, step):
        raise RuntimeError(threads())

    with threadpool_limits(2):
        with pytest.raises(RuntimeError, match=r"\{1\}"):
            fit(failing)
        assert threads() == {2}
