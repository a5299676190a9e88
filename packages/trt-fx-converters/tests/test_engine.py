"""Building, and the engine file."""

import contextlib
import copy
import pickle
import struct
import warnings
from pathlib import Path

import pytest
import torch
from helpers import Function, mlp
from torch.export import Dim

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters import _trt

SAMPLE = Path(__file__).parent / "samples" / "format-1.engine"
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@pytest.fixture(scope="module")
def network():
    return tfc.convert(mlp(), (torch.randn(3, 8),), dynamic_shapes=({0: Dim("batch", max=9)},))


@pytest.fixture(scope="module")
def engine(network):
    return tfc.build(network)


def test_a_saved_engine_loads_whole(engine, tmp_path):
    engine.save(path := tmp_path / "new folder" / "modèle.engine")
    for each in (tfc.load(path), copy.deepcopy(engine), pickle.loads(pickle.dumps(engine))):
        assert each.plan == engine.plan
        assert repr(each) == "Engine((input: float32[0..9, 8]) -> (output_0: float32[?, 4]))"
    engine.save_plan(path)
    assert path.read_bytes() == engine.plan
    assert list(path.parent.iterdir()) == [path]


def test_the_first_format_still_opens_and_is_written_as_it_was(tmp_path):
    engine = tfc.load(SAMPLE)
    assert repr(engine) == "Engine((inputs_0_x: float32[1..4, 2]) -> (output_0: float32[?, 2]))"
    with pytest.raises(ValueError, match="is 5, but the conversion fixed it at 3"):
        engine({"x": torch.ones(1, 2)}, 5)
    engine.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == SAMPLE.read_bytes()


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:5], "truncated"),
        (lambda data: data[:60], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\n", "damaged"),
        (lambda data: flipped(data, 40), "checksum"),
        (lambda data: flipped(data, len(data) - 100), "checksum"),
        (lambda data: data[:16] + struct.pack("<Q", 1 << 60) + data[24:], "truncated"),
        (lambda data: data[:8] + struct.pack("<I", 3) + data[12:], "format version 3.*upgrade"),
        (lambda data: data.replace(b"\n", b"\r\n"), "not an engine file"),
        (lambda data: tfc.load(SAMPLE).plan, "bare TensorRT plan"),
        (lambda data: pickle.dumps([1]), "not an engine file"),
        (lambda data: b"PK\x03\x04" + data, "zip archive"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_truncated_damaged_or_foreign_file_is_named(damage, message, tmp_path):
    (path := tmp_path / "model.engine").write_bytes(damage(SAMPLE.read_bytes()))
    with pytest.raises(ValueError, match=message):
        tfc.load(path)


def test_a_failed_save_leaves_the_old_file(engine, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    (path := tmp_path / "model.engine").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        engine.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.target("cpu", "tensorrt")
def test_a_timing_cache_is_kept_or_said_to_do_nothing(network, tmp_path, device):
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as caught:
            tfc.build(network, timing_cache=tmp_path / "timings")
        assert any("runtime_cache" in str(each.message) for each in caught) == _trt.IS_RTX
    assert bool((tmp_path / "timings").read_bytes()) != _trt.IS_RTX


def test_a_file_that_is_no_timing_cache_is_kept(network, tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes")
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        tfc.build(network, timing_cache=path)
    assert path.read_text() == "my notes"


def test_progress_is_shown_only_when_asked_for(network, capsys):
    tfc.build(network, workspace=1 << 30, optimization_level=0)
    assert capsys.readouterr().err == ""
    tfc.build(network, progress=True)
    assert "100%" in capsys.readouterr().err


def test_an_axis_with_no_bound_evaluates_but_does_not_build():
    network = tfc.convert(Function(torch.neg), (torch.ones(3),), dynamic_shapes=(({0: Dim("n")},),))
    assert tfc.evaluate(network, torch.ones(1000))[0].sum() == -1000
    with pytest.raises(ValueError, match="no upper bound"):
        tfc.build(network)


@without_gpu
def test_calling_an_engine_without_a_gpu_says_so(engine):
    with pytest.raises(RuntimeError, match="needs an NVIDIA GPU"):
        engine(torch.randn(3, 8))


@pytest.mark.parametrize(
    ("target", "expected"),
    [("turing", ("sm75",)), (86, ("sm86",)), (["SM_89", "12.0,sm89"], ("sm89", "sm120"))],
)
def test_targets_are_built_for_and_recorded(tmp_path, target, expected):
    network = tfc.convert(mlp(), (torch.ones(2, 8),), precision="fp16")
    tfc.build(network, target=target).save(tmp_path / "model.engine")
    assert tfc.load(tmp_path / "model.engine").targets == expected


@pytest.mark.parametrize("target", ["sm90", "hopper", "rtx4090", []])
def test_a_target_that_cannot_be_built_for_is_named(network, target):
    with pytest.raises(ValueError, match=r"builds for sm75.*`tensorrt` flavour"):
        tfc.build(network, target=target)


def test_turing_has_no_float32_products(network):
    with pytest.raises(RuntimeError, match="precision='fp16'"):
        tfc.build(network, target="sm75")


def test_an_axis_beyond_tensorrts_limit_names_it():
    shapes = ({0: Dim("rows", max=2**31)},)
    with pytest.raises(ValueError, match="at most 2147483647"):
        tfc.build(tfc.convert(torch.nn.ReLU(), (torch.ones(3),), dynamic_shapes=shapes))
