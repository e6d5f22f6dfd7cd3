"""Keras's `fit`, on the backend that KERAS_BACKEND names. usage: fitted.py usual|callback|small-batches"""

import sys

import keras
import numpy as np
from truth import Clock

ROWS, EPOCHS = 6400, 4


class Audit(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        clock.plant(lambda: sorted(range(60_000), key=lambda value: value % 7))


if __name__ == "__main__":
    variant = sys.argv[1]
    batch = 8 if variant == "small-batches" else 64
    rows = np.random.default_rng(0).random((ROWS, 128), dtype=np.float32)
    model = keras.Sequential([keras.Input((128,)), keras.layers.Dense(256, "relu"), keras.layers.Dense(128)])
    model.compile("sgd", "mse")
    options = {"callbacks": [Audit()] * (variant == "callback"), "validation_data": (rows[:640], rows[:640])}
    with Clock(EPOCHS * ROWS // batch, EPOCHS * ROWS) as clock:
        model.fit(rows, rows, batch, EPOCHS, verbose=0, validation_batch_size=64, **options)
