"""What checkpoints do in TensorFlow alone. `behaviour/` has what both front ends share."""

import pytest
import tensorflow as tf
from _common import SAMPLES, contents
from _tables import make_table, train

import pentad.sparse_embedding as se


def test_a_checkpoint_of_format_version_2_still_restores():
    """The first has bfloat16 rows -1 and 2 at 1 and 2; the second removed 2, and saw -1 thrice."""
    table = make_table(1, name="sample", optimizer=se.Adagrad(1.0, 3.0, 0.0))
    manager = se.CheckpointManager([table, weight := tf.Variable(0.0)], SAMPLES / "version-2")
    assert (manager.restore(1), contents(table), weight) == (1, {-1: [1], 2: [2]}, 0.25)
    assert (manager.restore(), contents(table), weight) == (2, {-1: [1]}, 0.75)
    assert [(batch.counts, batch.last_seen) for batch in se.scan(table)] == [(3, 1000)]
    train(table, [-1])
    assert contents(table) == {-1: [0.5]}


def test_an_increment_reads_only_the_changed_rows_from_a_device(tmp_path, monkeypatch):
    table = make_table(form="device")
    train(table, range(1000)), se.save(table, tmp_path), train(table, [5, 6])
    device, read = table._store.device, []
    records = device.records
    monkeypatch.setattr(device, "records", lambda *a: read.append(records(*a)) or read[-1])
    se.save(table, tmp_path, incremental=True)
    assert sum(map(len, read)) == 2
    [batch] = se.scan(table)
    assert dict(zip(batch.ids.tolist(), batch.rows.tolist(), strict=True)) == contents(table)


def test_is_save_false_leaves_a_table_out_of_tensorflows_checkpoint(tmp_path):
    tables = [make_table(name="kept"), make_table(name="scratch", is_save=False)]
    for table in tables:
        train(table, [5, 6])
    path = (checkpoint := tf.train.Checkpoint(tables=tables)).save(tmp_path / "saved")
    for table in tables:
        table.remove([5])
    checkpoint.restore(path)
    assert [int(table.size()) for table in tables] == [2, 1]


def test_narrower_keys_and_an_unknown_scheme_are_refused(tmp_path):
    se.save(make_table(), tmp_path)
    with pytest.raises(ValueError, match="key_dtype=int32"):
        se.load(make_table(key_dtype=tf.int32), tmp_path)
    with pytest.raises(tf.errors.UnimplementedError, match="scheme"):
        se.save(make_table(), "scheme://folder")


def test_a_table_from_pytorch_is_served_by_stock_operators(tmp_path):
    table = make_table(1, name="sample")
    se.load(table, SAMPLES / "from-pytorch", rows_only=True)
    signature = [tf.TensorSpec([None], tf.int64)]
    se.export(lambda ids: se.sparse_lookup(table, ids), tmp_path, input_signature=signature)
    model = tf.saved_model.load(tmp_path)
    served = model.serve(tf.constant([7, 9], tf.int64))
    assert served.numpy().ravel().tolist() == pytest.approx([1 / 3, 1])


def test_eviction_runs_in_a_function():
    train(table := make_table(), [1], access_and_evict_config={"eviction_threshold": 1})
    assert tf.function(table.evict)() == 1


@pytest.mark.filterwarnings("error:.*table")
def test_a_load_checks_the_padding_and_the_rate_that_pytorch_had():
    """With `padding_idx=0`, id 7 took a step from 1 at the rate 0.5, which a scheduler halved."""
    folder = SAMPLES / "from-pytorch-padded"
    with pytest.raises(ValueError, match=r"padding_keys=\[0\], padding_keys_mask=True"):
        se.load(make_table(1, name="sample"), folder, rows_only=True)
    with pytest.warns(UserWarning, match=r"mask=True and the scheduled learning_rate=0\.25"):
        se.load(make_table(1, name="sample", optimizer=se.SGD(0.5), padding_keys=0), folder)
    options = {"optimizer": se.SGD(0.25), "padding_keys": 0, "padding_keys_mask": True}
    se.load(table := make_table(1, name="sample", **options), folder)
    train(table, [0, 7])
    assert contents(table) == {0: [0], 7: [0.25]}
