"""Grids to test on, and the comparison of a model with its dense twin."""

import math
import threading
from typing import NamedTuple

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh

import pentad.parallel_layers as pl
from pentad.parallel_layers._dtensor import assign

F64 = {"dtype": torch.float64}
_local = threading.local()


class Setup(NamedTuple):
    mode: str | None
    shape: tuple[int, ...]
    sequence_parallel: bool = False
    transport: str = "torch"
    device: str = "cpu"

    @property
    def world_size(self):
        return math.prod(self.shape)

    def grid(self, seed=0):
        if self.mode is None:
            return pl.Grid(None, seed=seed)
        meshes = vars(_local)  # making a mesh takes longer than most tests
        key = (self.device, self.shape)
        if key not in meshes:
            meshes[key] = init_device_mesh(*key)
        options = {"sequence_parallel": self.sequence_parallel, "transport": self.transport}
        return pl.Grid(self.mode, mesh=meshes[key], seed=seed, **options)

    def __str__(self):
        name = f"{self.mode}{'+sp' * self.sequence_parallel}"
        return "-".join([name, "x".join(map(str, self.shape)), self.transport])


ALONE = Setup(None, ())
EVERY_MODE = [
    ALONE,
    Setup("1d", (2,)),
    Setup("1d", (3,), sequence_parallel=True),
    Setup("2d", (2, 2)),
    Setup("2.5d", (2, 2, 2)),
    Setup("3d", (2, 2, 2)),
]


# On three mesh axes, each rank has torch plan every new operator and shape, which is slow. Tests
# that are mostly that planning take these by default, and the cubes of eight ranks with --deep.
SMALL_CUBES = [Setup("2.5d", (2, 1, 2)), Setup("3d", (2, 2, 1))]


def deep(*values):
    return pytest.param(*values, marks=pytest.mark.deep)


SMALL_GRIDS = [*EVERY_MODE[1:4], *SMALL_CUBES, *map(deep, EVERY_MODE[4:])]


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), **F64)


def randint(high, *shape, seed=0):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(seed))


def close(actual, expected, what="", tolerance=1e-10):
    torch.testing.assert_close(
        pl.gather(actual).cpu(),
        expected,
        rtol=tolerance,
        atol=tolerance,
        equal_nan=True,
        msg=lambda text: f"{what}: {text}",
    )


def randomize(model):
    """Give every parameter values that expose a mistake, as ones and zeros would not."""
    for seed, parameter in enumerate(model.parameters(), 100):
        # load_state_dict would have torch plan a copy for each new shape, which is slow.
        assign(parameter, randn(*parameter.shape, seed=seed) / math.sqrt(parameter.shape[-1]))
    return model


def matches(model, dense, *inputs, call=None):
    """Assert that outputs and all gradients equal those of `dense(weights, *inputs)`."""
    parameters = dict(randomize(model).named_parameters())
    weights = {name: pl.gather(p).detach().cpu().clone() for name, p in parameters.items()}
    ours, theirs = ([x.clone().requires_grad_(x.is_floating_point()) for x in inputs] for _ in "ab")
    expected = dense({name: w.requires_grad_() for name, w in weights.items()}, *theirs)
    actual = pl.gather((call or model)(*ours)).cpu()
    close(actual, expected, "output")
    upstream = randn(*expected.shape, seed=7)
    actual.backward(upstream)
    expected.backward(upstream)
    for index, (x, twin) in enumerate(zip(ours, theirs, strict=True)):
        if twin.grad is not None:
            close(x.grad, twin.grad, f"gradient of input {index}")
    for name, parameter in parameters.items():
        close(parameter.grad, weights[name].grad, f"gradient of {name}")
        assert getattr(parameter.grad, "placements", 0) == getattr(parameter, "placements", 0)
