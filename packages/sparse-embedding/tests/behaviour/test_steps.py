import numpy as np
import pytest
from _common import close, contents, firsts
from _front_end import OPTIMIZERS, FullError, Trainer, make_table, peek, se, train, visit
from _oracle import Oracle

HALVES = {"bfloat16": 2.0**-7, "float16": 2.0**-10}


def test_duplicates_are_summed_before_the_update(make):
    table = make(emb_initializer="zeros", optimizer=se.Adagrad(1.0, 5.0))
    train(table, [7, 7])
    close(peek(table, 7), [-2 / 3] * 2)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_matches_the_oracle_in_every_tier(make, name):
    table = make(19, optimizer=OPTIMIZERS[name])
    start = peek(table, range(30))
    oracle, trainer = Oracle(OPTIMIZERS[name], start.__getitem__), Trainer(table)
    random = np.random.default_rng(0)
    for _ in range(6):
        ids, gradient = random.integers(0, 30, 12), random.normal(size=(12, 19)).astype("float32")
        trainer.backward(ids, gradient), trainer.step()
        oracle.visit(ids)
        oracle.update(zip(ids, gradient, strict=True))
    close(peek(table, range(30)), oracle.read(range(30)))


def test_a_steps_lookups_make_one_update_which_none_of_them_sees(make):
    trainer = Trainer(make(emb_initializer="ones", optimizer=se.Adagrad(1.0, 5.0, 0.0)))
    trainer.backward([1], 1.0)
    close(trainer.backward([[1, 2]], 1.0), np.ones((1, 2, 2)))
    trainer.step()
    close(peek(trainer.table, [1, 2])[:, 0], [1 - 2 / 3, 1 - 6**-0.5])


@pytest.mark.parametrize(("combiner", "share"), [("sum", 1), ("mean", 0.5)])
def test_pooling_leaves_padding_out(make_either, combiner, share):
    trainer = Trainer(make_either(1, emb_initializer="ones", padding_keys=[0]))
    pooled = trainer.backward([[0, 0, 0], [1, 0, 2]], 1.0, combiner=combiner)
    trainer.step()
    assert pooled.tolist() == [[0], [2 * share]]
    assert firsts(trainer.table) == {1: 1 - share, 2: 1 - share}


def test_an_initial_row_depends_on_the_id_and_the_seed_alone(make):
    table, other = make(8), make_table(8)
    visit(table, [1]), visit(table, [2]), visit(other, [2, 9, 1])
    rows = contents(table)
    assert rows[1] != rows[2] and [rows[1], rows[2]] == peek(other, [1, 2]).tolist()
    assert peek(make_table(8, seed=2), [1]).tolist() != [rows[1]]


def test_a_full_table_undoes_the_call_and_still_serves_unknown_ids():
    table = make_table(emb_initializer="ones", host_vocabulary_size=2)
    train(table, [1])
    with pytest.raises(FullError, match="'t': the table is full"):
        train(table, [1, 2, 3])
    assert peek(table, [1, 9], serving_default_value=7.0).tolist() == [[0, 0], [7, 7]]
    assert (firsts(table), peek(table, np.empty(0, "int64")).shape) == ({1: 0}, (0, 2))


def test_a_table_can_live_on_disk_alone(tmp_path):
    table = make_table(emb_initializer="zeros", ssd_vocabulary_size=9, ssd_data_path=tmp_path)
    train(table, [1, 2]), train(table, [2])
    assert firsts(table) == {1: -1, 2: -2}
    assert table.stats()["disk_rows"] == 2


@pytest.mark.parametrize("dtype", HALVES)
def test_steps_far_below_the_spacing_of_16_bit_rows_add_up(make_either, dtype):
    spacing = HALVES[dtype]
    table = make_either(
        64, emb_initializer="ones", value_dtype=dtype, optimizer=se.SGD(spacing / 8)
    )
    for _ in range(8):
        (trainer := Trainer(table)).backward(range(64), -1.0)
        trainer.step()
    moves = (peek(table, range(64)) - 1) / spacing
    # Each is binomial, of 8 draws at 1/8, so their mean has a standard deviation of 0.015.
    assert (moves == moves.round()).all() and abs(moves.mean() - 1) < 0.06


def test_a_save_between_a_lookup_and_its_update_leaves_the_update_to_the_next(tmp_path):
    trainer = Trainer(table := make_table(1, emb_initializer="ones", optimizer=se.SGD(0.5)))
    trainer.backward([1, 2], 1.0), se.save(table, tmp_path), trainer.step()
    se.save(table, tmp_path, incremental=True), se.load(loaded := make_table(1), tmp_path)
    assert firsts(loaded) == {1: 0.5, 2: 0.5}
