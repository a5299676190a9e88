"""The grid: a mode, its ranks, and the seed of the model that is built on it."""

import math
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch.distributed.device_mesh import DeviceMesh

from .. import _checks
from .._dtensor import DTensorConverter, watch_old_ddp, watch_optimizers
from .._ops import redistribute
from .._pickle_aliases import read_old_grid
from .._rng import RNGTracker, draw_seed
from .._sharding import Mode, check_mode
from .._torch_compat import root_mesh
from .._transport import SingleProcessTransport, Transport, connect
from ._context import GridContext
from ._mesh import mesh_for, ranks_of, start_process_group

_STATE_VERSION = 1
_enclosing: ContextVar[tuple["Grid", ...]] = ContextVar("grids", default=())


class Grid:
    """The ranks that share a model, and how they shard it.

    Layers built inside `with grid:`, or given `grid=`, belong to it. Every rank must make the same
    grid and build the same layers in the same order. If no process group is running, the grid
    starts one from `torchrun`'s environment, or a group of one rank outside `torchrun`.

    Args:
        mode: `None` (one process, plain tensors), `"1d"`, `"2d"`, `"2.5d"` or `"3d"`.
        mesh: The ranks to use, so that data parallelism can own other axes: a mesh with as many
            axes as the mode (1, 2, 3 and 3), or one axis to factor. By default the whole world, in
            its most even factoring.
        depth: The number of planes in 2.5D: by default 2, or 1 on an odd number of ranks.
        sequence_parallel: In 1D, also shard the activations between blocks, along the axis before
            the features.
        transport: `"torch"` (gloo or NCCL), `"shm"` (shared memory, for CPU ranks on one Linux
            host), or `"auto"`, which takes `"shm"` where it can.
        seed: Fixes initial weights and dropout masks, the same in every mode and world size. By
            default it is drawn from rank 0's torch generator.
        stage: The number of this grid's pipeline stage. Stages with one seed then get different
            weights and masks.
        check_inputs: Compare a checksum of the plain inputs between the ranks, and raise if they
            differ: on every call of a parallelized model, and on some calls of anything else.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> with pl.Grid(None, seed=0):
        ...     first = pl.Linear(4, 2)
        >>> again = pl.Linear(4, 2, grid=pl.Grid(None, seed=0))
        >>> torch.equal(first.weight, again.weight)
        True
    """

    def __init__(
        self,
        mode: str | None = None,
        *,
        mesh: DeviceMesh | None = None,
        depth: int | None = None,
        sequence_parallel: bool = False,
        transport: str = "auto",
        seed: int | None = None,
        stage: int | None = None,
        check_inputs: bool = True,
    ) -> None:
        check_mode(mode, depth, sequence_parallel)
        _checks.one_of("transport", transport, ("auto", "torch", "shm"))
        seed = None if seed is None else _checks.integer("seed", seed)
        stage = None if stage is None else _checks.integer("stage", stage)
        connection: Transport = SingleProcessTransport()
        if mode is not None:
            start_process_group()
            # Before subgroups and shared memory are set up, which hang if the ranks disagree.
            options = f"{mode=}, {depth=}, {sequence_parallel=}, {transport=}, {stage=}, "
            options += f"{check_inputs=}, {seed=}"
            connect(ranks_of(mesh), "torch").check_same([options], "grids")
            mesh = mesh_for(mode, mesh, depth)
            connection = connect(mesh, transport)
            watch_optimizers()
            watch_old_ddp()
        elif mesh is not None:
            raise ValueError("mesh was given, but mode=None is one process; choose a mode")
        self._context = GridContext(
            Mode(mode, connection.position.shape, sequence_parallel),
            DTensorConverter(mesh, connection, check_inputs),
            RNGTracker(_shared_seed(mesh) if seed is None else seed, stage=stage),
        )
        self._context.consistency.note(f"{self!r} with seed={self.seed}")

    @property
    def mode(self) -> str | None:
        """The mode, as given."""
        return self._context.mode.name

    @property
    def mesh(self) -> DeviceMesh | None:
        """The mesh of this grid's DTensors; None in mode `None`."""
        return self._context.mesh

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of ranks along each axis of the mesh."""
        return self._context.mode.shape

    @property
    def world_size(self) -> int:
        """The number of ranks in this grid."""
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        """This process's number within the grid."""
        return self._context.transport.rank

    @property
    def device(self) -> torch.device:
        """Where layers keep their parameters by default: the mesh's device, else torch's."""
        return self._context.device

    @property
    def seed(self) -> int:
        """The seed in use."""
        return self._context.rng.seed

    @property
    def transport(self) -> str | None:
        """The transport in use, `"torch"` or `"shm"`; None in mode `None`."""
        return None if self.mesh is None else self._context.transport.name

    @property
    def bytes_sent(self) -> int:
        """The bytes that this rank's layers, and the functions between them, have sent so far.

        Not counted are checks, set-up, `gather`, and the broadcasts that keep generators and
        replicated parameters the same on all ranks.
        """
        return self._context.transport.bytes_sent

    def distribute(self, tensor: torch.Tensor) -> torch.Tensor:
        """Turn a plain tensor into a DTensor, for a parameter of your own or to save memory.

        It is differentiable, and is the identity in mode `None`.

        Args:
            tensor: The whole tensor, the same on every rank.

        Returns:
            A DTensor of the same shape, laid out like the activations between blocks.
        """
        _checks.tensor("tensor", tensor)
        converter, layout = self._context.converter, self._context.mode.activation(tensor.shape)
        converter.inputs.sometimes(
            converter.transport, "distribute", tensor, converter.inputs.calls
        )
        return converter.from_local(
            redistribute(converter.transport, converter.to_local(tensor), layout)
        )

    def state_dict(self) -> dict[str, Any]:
        """Return the seed and each dropout's call count, which are the same on every rank."""
        counts = self._context.rng.counts
        return {"version": _STATE_VERSION, "seed": self._context.rng.seed, "counts": counts}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue the dropout masks of a saved run, from any mode and world size."""
        if state_dict.get("version") != _STATE_VERSION:
            raise ValueError(
                f"state_dict has version {state_dict.get('version')!r}, but this release reads "
                f"version {_STATE_VERSION}; pass what Grid.state_dict() returned, or upgrade"
            )
        self._context.rng.restore(int(state_dict["seed"]), [*map(int, state_dict["counts"])])

    def __enter__(self) -> Self:
        _enclosing.set((*_enclosing.get(), self))
        self._context.next_split = "column"
        return self

    def __exit__(self, *error: object) -> None:
        _enclosing.set(_enclosing.get()[:-1])

    def __repr__(self) -> str:
        option = ", sequence_parallel=True" if self._context.mode.sequence_parallel else ""
        return f"Grid({self.mode!r}, shape={self.shape}{option})"

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # a copy of a model stays on the same ranks

    def __getstate__(self) -> dict[str, Any]:
        if self.mesh is not None:
            raise TypeError(f"{self!r} belongs to running ranks; save state_dict() instead")
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._context = state.get("_context") or GridContext.single_process(*read_old_grid(state))


def context_of(grid: Grid) -> GridContext:
    """The parts of a grid that the rest of the package works with."""
    return grid._context


def resolve_grid(grid: Grid | None) -> Grid | None:
    """The grid that a new layer belongs to: the one given, else the enclosing one."""
    if grid is None:
        return next(reversed(_enclosing.get()), None)
    if not isinstance(grid, Grid):
        raise TypeError(f"grid is a {type(grid).__name__}; pass a Grid, or leave it out")
    return grid


def _shared_seed(mesh: DeviceMesh | None) -> int:
    """Rank 0's draw. Data-parallel replicas need one model, so the parent mesh shares it."""
    seed = draw_seed()
    if mesh is None:
        return seed
    transport = connect(root_mesh(mesh), "torch")
    return transport.all_reduce_max([seed if transport.rank == 0 else 0], "the seed")[0]
