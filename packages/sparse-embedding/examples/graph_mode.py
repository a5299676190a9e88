"""A TF1 program in mxRec's style: a graph, a monitored session, eviction, and a restart.

The ratings are MovieLens, by GroupLens (University of Minnesota), for research use.
"""

import tempfile

import _movielens
import numpy as np
import tensorflow as tf

import pentad.sparse_embedding as se

v1 = tf.compat.v1
BATCH, EVICT_EVERY, YEAR = 256, 50, 365 * 24 * 3600
FEATURES = [
    se.FeatureSpec(name, f"{name}/table", access_threshold=2, eviction_threshold=3 * YEAR)
    for name in ("user", "movie")
]
TIME = se.FeatureSpec("time", is_timestamp=True)


def look_up(feature, batch):
    first = v1.truncated_normal_initializer(stddev=0.05)
    optimizer = se.Adagrad(0.1, 1e-5)
    table = se.create_table(
        tf.int64, _movielens.DIM, feature.table_name, first, optimizer=optimizer
    )
    return table, se.sparse_lookup(table, feature, batch=batch, timestamp=TIME)


def train(inputs, labels, folder):
    """Builds a graph of its own, and carries on from the checkpoint in `folder` if there is one."""
    with tf.Graph().as_default():
        v1.set_random_seed(0)
        data = v1.data.Dataset.from_tensor_slices((inputs, labels)).batch(BATCH)
        batch, liked = v1.data.make_one_shot_iterator(data).get_next()
        tables, (user, movie) = zip(*(look_up(f, batch) for f in FEATURES), strict=True)
        features = tf.concat([user, movie, user * movie], axis=1)
        logits = features @ v1.get_variable("head", [features.shape[1], 1])
        loss = v1.losses.sigmoid_cross_entropy(liked, logits)
        step = v1.train.get_or_create_global_step()
        update = se.v1.Optimizer(v1.train.AdamOptimizer(0.005)).minimize(loss, step)
        evict, sizes = [table.evict() for table in tables], [table.size() for table in tables]

        losses = []
        with v1.train.MonitoredTrainingSession(
            checkpoint_dir=folder, save_summaries_steps=0, log_step_count_steps=0
        ) as session:
            print("starting with {} users and {} movies".format(*session.run(sizes)))
            while not session.should_stop():
                losses.append(session.run([loss, update])[0])
                if len(losses) % EVICT_EVERY == 0:
                    done, evicted = session.run([step, evict])
                    mean = np.mean(losses[-EVICT_EVERY:])
                    print(f"step {done}: loss {mean:.3f}, {sum(evicted)} rows evicted")


def main():
    v1.disable_eager_execution()
    inputs, labels = _movielens.ratings()
    with tempfile.TemporaryDirectory() as folder:
        for half in np.array_split(np.arange(len(labels)), 2):
            train(_movielens.take(inputs, half), labels[half], folder)


if __name__ == "__main__":
    main()
