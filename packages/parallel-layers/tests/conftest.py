import pytest
import torch
from processes import stop_processes


@pytest.fixture(scope="session", autouse=True)
def _ranks():
    torch.set_num_threads(1)
    yield
    stop_processes()
