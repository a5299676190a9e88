import fcntl
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from _common import INT64_MAX, INT64_MIN, SAMPLES, close, contents, data_files
from _front_end import DamagedError, FullError, Trainer, make_table, peek, se, train, visit

from pentad.sparse_embedding._summary import main

STATE = ("rows", "waiting_ids", "step", "clock", "access_threshold", "eviction_threshold")


def used(table):
    config = {"access_threshold": 2, "eviction_threshold": 50}
    ids = [INT64_MIN, INT64_MAX, 0, -1, 5, 6] * 2 + [9]
    train(table, ids, timestamp=range(100, 113), access_and_evict_config=config)
    return table


def carry_on(table):
    train(table, [0, 9, 77], timestamp=158)
    table.evict()
    return contents(table), peek(table, [1234]).tolist(), [table.stats()[key] for key in STATE]


def test_training_goes_on_from_a_checkpoint_in_any_tiers(make, tmp_path):
    table, plain = used(make(optimizer=se.Adam())), make_table(optimizer=se.Adam(), seed=2)
    other = make(optimizer=se.Adam(), seed=3)
    train(other, [1000])
    se.save(table, tmp_path / "a"), se.load(plain, tmp_path / "a")
    se.save(plain, tmp_path / "b"), se.load(other, tmp_path / "b")
    expected = carry_on(table)
    assert list(expected[0]) == [-1, 0, 5, 6, 9]
    assert carry_on(other) == expected
    assert carry_on(plain)[1:] == expected[1:]


def test_an_incremental_save_holds_only_changes_and_removals(make, tmp_path):
    table, folder = make(16), tmp_path / "saved"
    train(table, range(2000))
    se.save(table, folder, incremental=True)
    [base] = data_files(folder)
    train(table, [1, 5000]), table.remove([2, 3])
    se.save(table, folder, incremental=True)
    table.assign([3], np.ones((1, 16))), table.remove([5000])
    se.save(table, folder, incremental=True)
    assert [path.stat().st_size < 500 for path in data_files(folder) if path != base] == [True] * 2
    copy = make(16)
    se.load(copy, folder)
    assert contents(copy) == contents(table)
    train(copy, [7])
    se.save(copy, folder, incremental=True)
    assert len(data_files(folder)) == 4
    se.load(table, folder)
    assert contents(table) == contents(copy)
    se.save(table, folder)
    assert len(data_files(folder)) == 1


def test_an_incremental_save_on_another_base_is_written_in_full(tmp_path):
    table, copy = make_table(), make_table()
    se.save(table, tmp_path / "a")
    train(table, [1])
    se.save(table, tmp_path / "b")
    train(table, [2])
    se.save(table, tmp_path / "a", incremental=True)
    se.load(copy, tmp_path / "a")
    assert contents(copy) == contents(table)


def test_an_incremental_save_does_not_drop_a_table(tmp_path):
    tables = [make_table(name="a"), make_table(name="b")]
    se.save(tables, tmp_path)
    with pytest.raises(ValueError, match=r"would drop \['b'\]"):
        se.save(tables[0], tmp_path, incremental=True)


def test_a_save_leaves_other_files_alone(tmp_path):
    (tmp_path / "mine.rows").write_text("mine")
    se.save(table := make_table(), tmp_path), se.save(table, tmp_path)
    assert (tmp_path / "mine.rows").read_text() == "mine"


def test_a_foreign_manifest_is_not_overwritten(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(FileExistsError, match=r"manifest\.json"):
        se.save(make_table(), tmp_path)


def test_is_save_false_leaves_a_table_out(tmp_path):
    tables = [used(make_table(name="kept")), used(make_table(name="scratch", is_save=False))]
    se.save(tables, tmp_path / "ours")
    for table in tables:
        table.remove([5, 6])
    se.load(tables, tmp_path / "ours")
    assert [int(table.size()) for table in tables] == [6, 4]


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda files, _: flip(files[1], -30),
        lambda files, _: flip(files[1], 9),
        lambda files, _: files[1].write_bytes(files[1].read_bytes()[:-12]),
        lambda files, _: files[1].write_bytes(b""),
        lambda files, _: files[1].unlink(),
        lambda files, _: shutil.copy(files[0], files[1]),
        lambda _, manifest: manifest.write_text(manifest.read_text()[:-20]),
        lambda _, manifest: manifest.write_text(
            manifest.read_text().replace('"dim": 2', '"dim": 3')
        ),
        lambda _, manifest: manifest.write_text(
            manifest.read_text().replace('"version": 2', '"version": 3')
        ),
        lambda _, manifest: manifest.write_text("[]"),
    ],
)
def test_a_damaged_checkpoint_is_refused_before_any_table_changes(damage, tmp_path, capsys):
    tables = [make_table(name="a"), used(make_table(name="b"))]
    se.save(tables, tmp_path)
    damage(data_files(tmp_path), tmp_path / "manifest.json")
    for table in tables:
        table.assign([42], [[1, 2]])
    before = list(map(contents, tables))
    with pytest.raises(DamagedError, match="damaged"):
        se.load(tables, tmp_path)
    assert list(map(contents, tables)) == before
    assert main([str(tmp_path), "--verify"]) == 1
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dim": 3}, ValueError, "dim=3, but was saved with dim=2"),
        ({"optimizer": se.Adam()}, ValueError, "optimizer=Adam"),
        ({"name": "other"}, ValueError, "no table 'other'"),
        ({"host_vocabulary_size": 5}, FullError, "full"),
    ],
)
def test_a_table_that_does_not_fit_the_checkpoint_is_refused(options, error, message, tmp_path):
    se.save(used(make_table()), tmp_path)
    table = make_table(**options)
    with pytest.raises(error, match=message):
        se.load(table, tmp_path)
    assert table.size() == 0


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(ValueError, match="2 tables have the name 't'"):
        se.save([make_table(), make_table()], tmp_path)
    with pytest.raises(TypeError, match="tables"):
        se.save("t", tmp_path)
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        se.load(make_table(), tmp_path)


def test_the_command_summarises_a_checkpoint(tmp_path, capsys):
    table = used(make_table(name="movies"))
    se.save(table, tmp_path), se.save(table, tmp_path, incremental=True)
    assert main([str(tmp_path), "--verify", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == [
        {"table": "movies", "key_dtype": "int64", "dim": 2, "optimizer": "SGD"}
        | {"rows": 6, "waiting_ids": 1, "step": 1, "increments": 1, "workers": 1}
        | {"bytes": sum(path.stat().st_size for path in data_files(tmp_path))}
    ]
    main([str(tmp_path)])
    assert capsys.readouterr().out.splitlines()[1].split()[:5] == [
        "movies",
        "int64",
        "2",
        "SGD",
        "6",
    ]


def test_a_checkpoint_of_format_version_1_still_loads():
    """Rows -1, 2 and 3 were 1, 2 and 3; an increment then stepped -1 and removed 2."""
    table = make_table(1, name="sample", optimizer=se.Adagrad(1.0, 3.0, 0.0))
    se.load(table, SAMPLES / "version-1")
    assert contents(table) == {-1: [0.5], 3: [3]}
    assert [table.stats()[key] for key in STATE] == [2, 1, 1, 1000, 2, 60]
    # The initial rows were drawn from 0 to 4095, so these are the hash's choices.
    assert peek(table, [0, 1, INT64_MIN]).ravel().tolist() == [3468, 3121, 1373]
    train(table, [-1] * 2)
    close(peek(table, -1), [0.5 - 2 / 8**0.5])


def test_an_increment_follows_a_checkpoint_of_version_1(tmp_path):
    table, copy = (make_table(1, name="sample", optimizer=se.Adagrad(1.0)) for _ in range(2))
    folder = shutil.copytree(SAMPLES / "version-1", tmp_path / "saved")
    se.load(table, folder), table.assign([9], [[9]]), se.save(table, folder, incremental=True)
    se.load(copy, folder)
    assert contents(copy) == {-1: [0.5], 3: [3], 9: [9]} and len(data_files(folder)) == 3


def holding(ids, name="t"):
    table = make_table(name=name)
    train(table, ids)
    return table


def saved_ids(folder, name="t"):
    se.load(table := make_table(name=name), folder)
    return list(contents(table))


@pytest.mark.parametrize(("name", "incremental"), [("b", False), ("t", False), ("t", True)])
def test_a_checkpoint_that_a_save_displaces_is_kept(name, incremental, tmp_path):
    se.save(holding([1]), tmp_path)
    with pytest.warns(UserWarning, match="neither wrote nor loaded"):
        se.save(holding([2], name), tmp_path, incremental=incremental)
    assert (saved_ids(tmp_path, name), saved_ids(tmp_path / "replaced")) == ([2], [1])
    with pytest.warns(UserWarning, match="neither wrote nor loaded"):
        se.save(holding([3], name), tmp_path, incremental=incremental)
    assert saved_ids(tmp_path / "replaced", name) == [2]
    assert saved_ids(tmp_path / "replaced-1") == [1]


def test_saving_fewer_tables_keeps_the_rest_and_taking_turns_does_not_fill_the_disk(tmp_path):
    tables = [holding([1], "a"), holding([2], "b")]
    se.save(tables, tmp_path)
    with pytest.warns(UserWarning, match="neither wrote nor loaded"):
        for table in tables * 4:
            se.save(table, tmp_path)
    assert sorted(path.name for path in tmp_path.glob("rep*")) == ["replaced", "replaced-1"]
    assert saved_ids(tmp_path / "replaced-1", "b") == [2]


@pytest.mark.filterwarnings("error")
def test_a_tables_own_checkpoints_are_replaced_quietly(tmp_path):
    table, resumed = holding([1]), make_table()
    for folder in "abab":
        se.save(table, tmp_path / folder)
    se.load(resumed, tmp_path / "a"), se.load(resumed, tmp_path / "b")
    se.save(resumed, tmp_path / "a")
    assert not list(tmp_path.rglob("replaced"))


@pytest.mark.parametrize("damaged", [None, b"", b'{"format": "pentad-sparse-embedding"'])
def test_the_files_of_a_damaged_or_deleted_manifest_outlive_the_next_save(damaged, tmp_path):
    se.save(holding([1]), tmp_path)
    path = tmp_path / "manifest.json"
    whole = path.read_bytes()
    path.unlink() if damaged is None else path.write_bytes(damaged)
    with pytest.warns(UserWarning, match="damaged"):
        se.save(holding([2]), tmp_path, incremental=True)
    (tmp_path / "replaced" / path.name).write_bytes(whole)
    assert (saved_ids(tmp_path), saved_ids(tmp_path / "replaced")) == ([2], [1])


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(
    "damage", [lambda path: flip(path, -30), lambda path: os.truncate(path, 40), Path.unlink]
)
def test_an_increment_on_a_damaged_chain_is_a_full_save(damage, which, tmp_path):
    se.save(table := holding([1]), tmp_path)
    train(table, [2]), se.save(table, tmp_path, incremental=True)
    damage(data_files(tmp_path)[which])
    with pytest.warns(UserWarning, match="saved in full"):
        se.save(table, tmp_path, incremental=True)
    assert saved_ids(tmp_path) == [1, 2]


@pytest.mark.parametrize("count", [40, pytest.param(600, marks=pytest.mark.deep)])
def test_a_long_chain_stays_in_few_files_and_never_rewrites_its_base(count, tmp_path, capsys):
    se.save(table := make_table(), tmp_path)
    [base] = data_files(tmp_path)
    base.chmod(0o600)
    for number in range(count):
        table.assign([number % 7, 100 + number], [[number, 0]] * 2)
        table.remove([(number + 3) % 7])
        se.save(table, tmp_path, incremental=True)
        assert len(data_files(tmp_path)) <= (20 if count < 48 else 36)
    se.load(copy := make_table(), tmp_path)
    assert contents(copy) == contents(table) and base.exists()
    assert main([str(tmp_path), "--verify", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["increments"] == count


def test_a_stalled_saver_is_an_error_after_the_timeout(tmp_path):
    se.save(table := holding([1]), tmp_path)
    stalled = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(stalled, fcntl.LOCK_EX)
    for call in se.load, se.save:
        with pytest.raises(TimeoutError, match=r"waited 0\.1 s"):
            call(table, tmp_path, timeout=0.1)
    os.close(stalled)
    assert saved_ids(tmp_path) == [1]


def test_ctrl_c_on_any_line_of_a_load_swaps_all_tables_or_none(tmp_path):
    tables = [holding([1], name) for name in "ab"]
    se.save(tables, tmp_path)
    outcomes, lines, tracer = [], 0, sys.gettrace()

    def interrupt(frame, event, argument):
        nonlocal lines
        if not frame.f_code.co_filename.endswith("save_load.py"):
            return None
        lines += event == "line"
        if lines == len(outcomes) + 1:
            raise KeyboardInterrupt
        return interrupt

    while lines >= len(outcomes):
        lines = 0
        for table in tables:
            table.remove([1])
        sys.settrace(interrupt)
        try:
            se.load(tables, tmp_path)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        outcomes.append(tuple(int(table.size()) for table in tables))
    assert set(outcomes) == {(0, 0), (1, 1)}


@pytest.mark.parametrize("writer", ["tensorflow", "pytorch"])
def test_a_checkpoint_from_either_framework_trains_on(writer):
    """Each stepped [7, 7, -1, -1, 9] from ones at time 1000, with thresholds of 2 and 100."""
    table = make_table(1, name="sample", optimizer=se.Adagrad(1.0, 5.0, 0.0))
    se.load(table, SAMPLES / f"from-{writer}")
    train(table, [7] * 4 + [9, 11], timestamp=1100)
    assert table.evict() == 1
    assert list(contents(table)) == [7, 9]
    close(peek(table, [7, 9, 11]), [[1 - 2 / 3 - 4 / 5], [1 - 6**-0.5], [1]])


def test_rows_only_starts_another_optimizer_afresh(make, tmp_path):
    se.save(table := used(make_table(optimizer=se.Adam())), tmp_path / "saved")
    copy = make(optimizer=se.Adagrad(1.0, 3.0, 0.0))
    se.load(copy, tmp_path / "saved", rows_only=True)
    assert contents(copy) == contents(table) and copy.stats()["step"] == 0
    train(copy, [5])
    close(peek(copy, [5, 1234]), peek(table, [5, 1234]) - [[0.5], [0]])


def test_a_table_and_its_checkpoint_stream_in_batches(make, tmp_path):
    table, folder = make(), tmp_path / "saved"
    visit(table, range(25), 100), se.save(table, folder)
    train(table, [3, 3, 30], timestamp=107), table.remove([4, 5])
    se.save(table, folder, incremental=True)
    expected = {key: (row, 1, 100) for key, row in contents(table).items()}
    expected |= {key: (expected[key][0], count, 107) for key, count in {3: 3, 30: 1}.items()}
    for source in table, folder:
        batches = list(se.scan(source, batch_size=10))
        assert [len(batch.ids) for batch in batches] == [10, 10, 4]
        ids, *rest = (np.concatenate(column).tolist() for column in zip(*batches, strict=True))
        assert dict(zip(ids, zip(*rest, strict=True), strict=True)) == expected


def test_a_load_drops_a_pending_gradient_and_its_step_still_counts(tmp_path):
    table = make_table(1)
    table.assign([7], [[0.5]])
    se.save(table, tmp_path)
    trainer = Trainer(table)
    trainer.backward([7], np.ones((1, 1), "float32"))
    se.load(table, tmp_path)
    trainer.step()
    assert (contents(table), table.stats()["step"]) == ({7: [0.5]}, 1)
