import contextlib

import keras
import numpy as np
import pytest
from counts import counted

ROWS = np.ones((100, 4), "float32")


def compiled(**options):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    model.compile("sgd", "mse", **options)
    return model


def test_fit_with_validation_and_a_short_last_batch(record):
    model = compiled()
    run = record(lambda: model.fit(ROWS, ROWS, 8, 3, 0, validation_data=(ROWS, ROWS), validation_batch_size=50))
    assert counted(run) == (39, 300, 6)
    assert run.passes.evaluating.all()
    assert (run.settings["keras.backend"], run.settings["keras.batch_size"]) == (keras.backend.backend(), 8)


def test_several_batches_in_one_execution(record):
    model = compiled(steps_per_execution=5)
    assert counted(record(lambda: model.fit(ROWS, ROWS, 8, 2, 0))) == (6, 200, 0)


def test_a_generator(record):
    model = compiled()
    batches = ((ROWS[:6], ROWS[:6]) for _ in range(1000))
    assert counted(record(lambda: model.fit(batches, steps_per_epoch=7, shuffle=False, verbose=0))) == (7, 42, 0)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs tf.data")
def test_a_dataset(record):
    import tensorflow as tf

    model, batches = compiled(), tf.data.Dataset.from_tensor_slices((ROWS, ROWS)).batch(10).prefetch(1)
    assert counted(record(lambda: model.fit(batches, shuffle=False, verbose=0))) == (10, 100, 0)


def test_predict(record):
    model = compiled()
    assert counted(record(lambda: model.predict(ROWS, 8, verbose=0))) == (13, 100, 0)


def test_connecting_layers_is_no_step(record):
    def job():
        rows = keras.Input((4,))
        model = keras.Model(rows, keras.layers.Add()([compiled()(rows), rows]))
        model.predict(ROWS, 10, verbose=0)

    assert counted(record(job)) == (10, 100, 0)


def test_a_model_that_is_called_directly_after_a_fit_that_failed(record):
    model = compiled()

    def job():
        with contextlib.suppress(ValueError):
            model.fit(ROWS, ROWS[:3])
        for _ in range(10):
            model(ROWS[:5])

    assert counted(record(job)) == (10, 50, 0)


def test_the_job_sees_no_difference(bare_and_captured):
    bare, captured = bare_and_captured("""
        import inspect, pickle, cloudpickle, keras, numpy as np

        class Outer(keras.Model):
            def __init__(self):
                super().__init__()
                self.inner = keras.Sequential([keras.layers.Dense(4)])

            def call(self, rows):
                return self.inner(rows)

        keras.utils.set_random_seed(0)
        model, rows = Outer(), np.ones((16, 4), "float32")
        model.compile("sgd", "mse")
        print(model.fit(rows, rows, 8, 2, 0).history, model(rows[:1]).shape, inspect.signature(model.fit))
        print(b"tracediff" in cloudpickle.dumps(Outer) + pickle.dumps(model.inner))
    """)
    assert captured == bare
