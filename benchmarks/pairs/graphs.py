"""A hand-written TensorFlow loop. usage: graphs.py usual|retracing|eager"""

import sys

import tensorflow as tf
from truth import Clock

STEPS, BATCH = 600, 64
weights = [tf.Variable(tf.fill((128, 128), 0.01)) for _ in range(8)]


def train_step(rows, rate):
    with tf.GradientTape() as tape:
        for layer in weights:
            rows = tf.tanh(rows @ layer)
        loss = tf.reduce_mean(rows)
    for layer, slope in zip(weights, tape.gradient(loss, weights), strict=True):
        layer.assign_sub(rate * slope)


if __name__ == "__main__":
    variant = sys.argv[1]
    step_once = train_step if variant == "eager" else tf.function(train_step)
    batches = tf.data.Dataset.from_tensors(tf.ones((BATCH, 128))).repeat(STEPS)
    with Clock(STEPS, STEPS * BATCH):
        for step, rows in enumerate(batches):
            step_once(rows, 0.01 / (1 + step // 20) if variant == "retracing" else 0.01)
