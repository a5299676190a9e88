"""What version 0.1 pickled keeps opening."""

import gzip
import io
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pentad.trt_fx_converters as tfc

# Its module has two engines around `eigvalsh`, and an input of 2 to 8 rows of 2.
SAMPLE = Path(__file__).with_name("samples") / "objects-0.1.pt.gz"


def test_a_compiled_module_a_report_and_an_error_open():
    stored = torch.load(io.BytesIO(gzip.decompress(SAMPLE.read_bytes())), weights_only=False)
    compiled = stored["compiled"]
    assert isinstance(compiled, tfc.CompiledModule) and len(compiled.engines) == 2
    assert "x: float32[2..8, 2]" in repr(compiled.engines[0]) and compiled.engines[1].plan
    with pytest.raises(ValueError, match=r"outside the profile's 2\.\.8"):
        compiled(torch.ones(9, 2))
    assert not stored["report"].ok and "eigvalsh" in str(stored["error"])
    assert stored["dialect"] is tfc.SourceIR.ATEN


def test_old_names_are_found_before_the_package_is_imported():
    code = "import pickle; pickle.loads(b'cpentad.trt_fx_converters._hybrid.profile\\nRules\\n.')"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
