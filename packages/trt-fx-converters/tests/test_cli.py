"""The `pentad-trt` command."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import Function, mlp
from torch.export import Dim

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters._cli import main


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("files"), torch.randn(3, 8)
    good = torch.export.export(mlp(), (x,), dynamic_shapes=({0: Dim("batch", max=9)},))
    torch.export.save(good, folder / "good.pt2")
    torch.export.save(torch.export.export(Function(torch.lgamma), (x,)), folder / "bad.pt2")
    torch.save([(torch.randn(20, 8),)], folder / "data.pt")
    (folder / "cut.pt2").write_bytes((folder / "good.pt2").read_bytes()[:-200])
    (folder / "notes.txt").write_text("hello")
    return folder


@pytest.fixture
def run(files, tmp_path, monkeypatch, capsys):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        ("check good.pt2", 0, "Every node can be converted"),
        ("check bad.pt2", 1, "aten.lgamma.default"),
        ("verify good.pt2", 0, "agrees with PyTorch"),
        ("verify good.pt2 --precision fp16 --tolerance 1e-9", 1, "first at:\n  linear "),
        ("verify good.pt2 --precision fp8 --calibration data.pt", 0, "agrees with PyTorch"),
        ("build bad.pt2", 1, "aten.lgamma.default"),
        ("inspect good.pt2", 0, "aten.linear.default x 2"),
        ("check missing.pt2", 2, "No such file"),
        ("check cut.pt2", 2, "truncated"),
        ("check notes.txt", 2, "not an exported program"),
        ("check data.pt", 2, "cannot read data.pt as an exported program"),
        ("check good.pt2 --import nowhere", 2, "No module named 'nowhere'"),
        ("inspect notes.txt", 2, "not an engine file"),
        ("build good.pt2 --precision int8", 2, "must be given together"),
        ("build good.pt2 --precision int8 --calibration notes.txt", 2, "as calibration data"),
        ("build good.pt2 -o good.pt2", 2, "would overwrite good.pt2"),
        ("build good.pt2 --optimization-level 9", 2, "optimization_level=9"),
    ],
)
def test_status_and_message(run, line, status, text):
    found, output = run(line)
    assert (found, text in output, "Traceback" in output) == (status, True, False), output


def test_a_built_engine_is_loaded_and_inspected(run):
    assert run("build good.pt2 --precision int8 --calibration data.pt --timing-cache t")[0] == 0
    assert "float32[0..9, 8]" in repr(tfc.load("good.engine"))
    output = run("inspect good.engine")[1]
    assert "precision int8" in output and "output_0: float32[?, 4]" in output
    assert run("build good.pt2 --plan")[0] == 0
    assert Path("good.plan").read_bytes()[:4] == tfc.load("good.engine").plan[:4]


def test_the_installed_command_imports_a_users_converters(run):
    Path("mine.py").write_text(
        "import torch, pentad.trt_fx_converters as tfc\n"
        "tfc.converter(torch.ops.aten.lgamma.default)(lambda network, x: x)\n"
    )
    command = [
        shutil.which("pentad-trt") or Path(sys.executable).with_name("pentad-trt"),
        "verify",
        "bad.pt2",
        "--import",
        "mine",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "first at:\n  lgamma" in done.stdout, done.stderr
