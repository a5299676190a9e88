import sys
from pathlib import Path

import pytest
import torch
from support.processes import preload, stop_processes

sys.path.append(str(Path(__file__).parents[1] / "examples"))


@pytest.fixture(scope="session", autouse=True)
def _ranks(request):
    torch.set_num_threads(1)
    wanted = any("transformers" in item.fixturenames for item in request.session.items)
    # Transformers may start CUDA when it is imported, and a fork could then not use it.
    if wanted and not torch.cuda.device_count():
        preload(["transformers.models.llama.modeling_llama", "transformers.trainer"])
    yield
    stop_processes()


@pytest.fixture(scope="session")
def transformers():
    return pytest.importorskip("transformers")
