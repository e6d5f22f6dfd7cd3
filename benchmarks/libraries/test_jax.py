import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from counts import counted

WEIGHTS = {"kernel": jnp.ones((16, 16)), "bias": jnp.ones(16)}
ROWS = jnp.ones((8, 16))


def predict(weights, rows):
    return jnp.tanh(rows @ weights["kernel"] + weights["bias"])


def loss(weights, rows):
    return predict(weights, rows).mean()


def update(weights, _key, rows):
    value, slopes = jax.value_and_grad(loss)(weights, rows)
    return jax.tree.map(jnp.subtract, weights, slopes), value


def train(step, steps=10, rows=ROWS):
    weights, key = jax.tree.map(jnp.copy, WEIGHTS), jax.random.PRNGKey(0)
    for _ in range(steps):
        key, own = jax.random.split(key)
        weights, _ = step(weights, own, rows)


@pytest.fixture(autouse=True)
def _uncompiled():
    jax.clear_caches()


@pytest.mark.parametrize("donated", [(), (0,)])
def test_training_with_validation(record, donated):
    step, check = jax.jit(update, donate_argnums=donated), jax.jit(loss)
    run = record(lambda: [(train(step), [check(WEIGHTS, np.ones((4, 16))) for _ in range(5)]) for _ in range(3)])
    assert counted(run) == (30, 240, 15)
    assert (run.counters["compilations.update"], run.settings["jax.backend"]) == (1, "cpu")


def test_gradients_and_the_update_in_two_functions(record):
    slopes, apply = jax.jit(jax.grad(loss)), jax.jit(functools.partial(jax.tree.map, jnp.subtract))
    assert counted(record(lambda: [apply(WEIGHTS, slopes(WEIGHTS, rows=ROWS)) for _ in range(10)])) == (10, 80, 0)


def test_inference_and_its_tokens(record):
    embed, ids = jax.jit(lambda table, ids: table[ids]), jnp.ones((3, 7), int)
    run = record(lambda: [embed(WEIGHTS["kernel"], ids) for _ in range(10)])
    assert (counted(run), run.counters["tokens"]) == ((10, 30, 0), 210)


def test_a_function_that_is_jitted_anew_in_each_step(record):
    def job():
        for _ in range(4):

            def forward(rows):
                return predict(WEIGHTS, rows)

            jax.jit(forward)(ROWS)

    run = record(job)
    assert (counted(run), run.counters["compilations.forward"]) == ((4, 32, 0), 4)


def test_steps_are_counted_while_and_after_jax_looks_for_nans(record):
    step = jax.jit(update)

    def job():
        with jax.debug_nans(True):
            train(step)
            with pytest.raises(FloatingPointError):
                jnp.zeros(1) / jnp.array([1.0]) / jnp.zeros(1)
        train(step)

    assert counted(record(job))[:2] == (20, 160)
    assert counted(record(lambda: train(jax.jit(functools.partial(update)))))[:2] == (10, 80)


def test_operations_outside_jit_are_no_steps(record):
    assert counted(record(lambda: [jax.grad(jax.jit(loss))(WEIGHTS, ROWS) for _ in range(5)])) == (0, 0, 0)


@pytest.mark.parametrize(("waits", "small_result"), [(False, True), (True, False), (False, False)])
def test_a_step_lasts_until_its_work_is_done(record, waits, small_result):
    @jax.jit
    def step(rows):
        rows = jax.lax.fori_loop(0, 4, lambda _, own: jnp.tanh(own @ own), rows)
        return (rows, rows.sum()) if small_result else (rows,)

    start, seconds = step(jnp.ones((700, 700)))[0].block_until_ready(), []

    def job():
        began, rows = time.perf_counter(), start
        for _ in range(12):
            rows = step(rows)[0].block_until_ready() if waits else step(rows)[0]
        rows.block_until_ready()
        seconds.append(time.perf_counter() - began)

    run = record(job)
    each = (run.steps.end_ns - run.steps.start_ns) / 1e9
    assert each.sum() == pytest.approx(seconds[0], rel=0.1)
    if waits or small_result:  # A large result that the job has dropped cannot be asked when it was ready.
        assert each.max() < seconds[0] / 3


def test_the_job_sees_no_difference(bare_and_captured):
    bare, captured = bare_and_captured("""
        import cloudpickle, traceback, jax, jax.numpy as jnp

        @jax.jit
        def inner(rows):
            return jnp.tanh(rows)

        @jax.jit
        def branching(rows):
            total = jnp.sum(inner(jnp.ones(2)))
            return rows if total > 0 else -rows

        print(type(inner), inner(jnp.ones(2)), inner(jnp.ones(2)), b"tracediff" in cloudpickle.dumps(inner))
        print(jax.make_jaxpr(lambda rows: inner(rows) + 1)(1.0).pretty_print(source_info=True))
        print(inner.lower(1.0).as_text(debug_info=True))
        try:
            branching(1.0)
        except TypeError:
            print(traceback.format_exc())
    """)
    assert captured == bare
