import pytest
import tensorflow as tf
from counts import counted

WEIGHTS = tf.Variable(tf.ones((4, 4)))


def loss(rows):
    return tf.reduce_mean(rows @ WEIGHTS)


def update(rows, rate=0.1):
    with tf.GradientTape() as tape:
        value = loss(rows)
    WEIGHTS.assign_sub(rate * tape.gradient(value, WEIGHTS))


@pytest.mark.parametrize("compiled", [False, True])
def test_training_on_a_dataset(record, compiled):
    step, batches = tf.function(update) if compiled else update, tf.data.Dataset.from_tensor_slices(tf.ones((100, 4)))
    run = record(lambda: [step(rows) for _ in range(2) for rows in batches.batch(8)])
    assert (counted(run), run.settings["tensorflow.compiled"]) == ((26, 200, 0), compiled)


def test_validation_and_retracing(record):
    step, check = tf.function(update), tf.function(loss)

    def job():
        for epoch in range(3):
            for _ in range(10):
                step(tf.ones((8, 4)), 0.1 / (1 + epoch))
            for _ in range(5):
                check(tf.ones((2, 4)))

    run = record(job)
    assert (counted(run), run.counters["compilations.update"]) == ((30, 240, 15), 3)


def test_a_saved_model(record, tmp_path):
    module = tf.Module()
    module.weights, module.score = WEIGHTS, tf.function(loss, input_signature=[tf.TensorSpec((None, 4))])
    tf.saved_model.save(module, str(tmp_path / "saved"), module.score)
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    for score in (loaded.score, loaded.signatures["serving_default"]):
        assert counted(record(lambda score=score: [score(rows=tf.ones((3, 4))) for _ in range(10)])) == (10, 30, 0)


def test_the_job_sees_no_difference(bare_and_captured):
    bare, captured = bare_and_captured("""
        import sys, cloudpickle, tensorflow as tf

        sys.stderr = sys.stdout  # Where AutoGraph says what it could not convert.
        weights = tf.Variable(1.0)

        @tf.function
        def inner(rows):
            return rows * weights

        @tf.function
        def outer(batches):
            total = 0.0
            for rows in batches:
                with tf.GradientTape() as tape:
                    value = inner(rows)
                total += tape.gradient(value, weights)
            return total + next(iter(batches))

        batches = tf.data.Dataset.range(5, output_type=tf.float32)
        print(outer(batches), [node.type for node in outer.get_concrete_function(batches).graph.get_operations()])
        print(b"tracediff" in cloudpickle.dumps(tf.function(lambda rows: rows)))
    """)
    assert captured == bare
