"""Transformers' `Trainer`, for a model on a grid. It needs `transformers` and `accelerate`."""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

from ._dtensor import gather, laid_out_like, local_data
from ._grid import Grid
from ._modules import is_peft_model
from ._parallelize import Weights, allow_accelerate, grid_of, sharded_logits
from ._saving import save_pretrained
from ._torch_compat import tree_map_only

try:
    import accelerate
    import transformers
except ImportError as error:
    raise ImportError(
        "hf needs transformers and accelerate; install them, or this package's [hf] extra"
    ) from error

__all__ = ["Trainer"]

_GRID_STATE = "grid_state.json"


class _Replicas:
    """The copies of a model, one on each grid of the world, that data parallelism averages."""

    def __init__(self, grid: Grid) -> None:
        assert grid.mesh is not None
        own = tuple(grid.mesh.mesh.flatten().tolist())
        found: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(found, own)
        grids = sorted(set(found))
        self.count, self.index = len(grids), grids.index(own)
        self.first_ranks = [ranks[0] for ranks in grids]
        self.peers = [ranks[grid.rank] for ranks in grids]
        self.group = None
        if self.count > 1:
            columns = [list(ranks) for ranks in zip(*grids, strict=True)]
            self.group, _ = dist.new_subgroups_by_enumeration(columns)

    def share_weights(self, model: nn.Module) -> None:
        """Give every replica the first one's values, as DDP does."""
        for tensor in (*model.parameters(), *model.buffers()) if self.group else ():
            dist.broadcast(local_data(tensor), self.peers[0], self.group)

    def average_gradients(self, model: nn.Module) -> None:
        """Average over the replicas. One that did not use a parameter counts as zeros."""
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if self.group is None or not trained:
            return
        used = torch.tensor([int(p.grad is not None) for p in trained], device=trained[0].device)
        dist.all_reduce(used, group=self.group)
        works = []
        for parameter, users in zip(trained, used.tolist(), strict=True):
            if users:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                local = local_data(parameter.grad.div_(self.count))
                works.append(dist.all_reduce(local, group=self.group, async_op=True))
        for work in works:
            work.wait()


class _GridAccelerator(accelerate.Accelerator):  # type: ignore[misc]
    """An accelerator for which all ranks of a grid are one process."""

    replicas: _Replicas

    @property
    def num_processes(self) -> int:
        return self.replicas.count

    @property
    def process_index(self) -> int:
        return self.replicas.index

    def prepare_model(self, model: nn.Module, *_: Any, **__: Any) -> Any:
        # For evaluation, Accelerate adds mixed precision and compilation, but not DDP.
        return super().prepare_model(model, device_placement=False, evaluation_mode=True)

    def prepare_data_loader(self, data_loader: Any, *args: Any, **kwargs: Any) -> Any:
        seeder = data_loader.worker_init_fn
        if isinstance(seeder, partial) and "rank" in seeder.keywords:
            data_loader.worker_init_fn = partial(seeder, rank=self.process_index)
        return super().prepare_data_loader(data_loader, *args, **kwargs)

    def pad_across_processes(self, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return super().pad_across_processes(tree_map_only(DTensor, gather, tensor), *args, **kwargs)

    def gather(self, tensor: Any) -> Any:
        def once_for_each_replica(rows: torch.Tensor) -> torch.Tensor:
            by_rank = rows.unflatten(0, (dist.get_world_size(), -1))
            chosen: torch.Tensor = by_rank[self.replicas.first_ranks]
            return chosen.flatten(0, 1)

        everything = super().gather(tree_map_only(DTensor, gather, tensor))
        return accelerate.utils.recursively_apply(once_for_each_replica, everything)


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, with its arguments, for a model from `parallelize` or of our layers.

    The ranks of a grid count as one device: they share a batch of `per_device_train_batch_size`.
    Where the world holds several grids, those are data-parallel replicas. A checkpoint holds whole
    tensors in Transformers' own files, so training resumes in any mode on any number of ranks.

    Every rank makes every call, `save_model` included. On CPU ranks, pass `use_cpu=True` to
    `TrainingArguments`. For a model on no grid, or in mode `None`, this is the stock `Trainer`,
    and also saves the grid's state.
    """

    _replicas: _Replicas | None = None

    @property
    def _grid(self) -> Grid | None:
        return None if self.model is None else grid_of(self.model)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        grid = self._grid
        if grid is None or grid.mesh is None or dist.get_world_size() == 1:
            return
        self._check_arguments(grid)
        allow_accelerate(self.model)
        self._replicas = _Replicas(grid)
        self.accelerator.__class__ = _GridAccelerator
        self.accelerator.replicas = self._replicas
        self.accelerator.dataloader_config.dispatch_batches = False
        self.gather_function = self.accelerator.gather_for_metrics
        self._replicas.share_weights(self.model)

    def _check_arguments(self, grid: Grid) -> None:
        args = self.args
        if (args.world_size, args.device.type) != (dist.get_world_size(), grid.device.type):
            raise ValueError(
                f"TrainingArguments sees {args.world_size} ranks on {args.device.type}, but the "
                f"grid's world has {dist.get_world_size()} on {grid.device.type}; for CPU ranks, "
                "pass use_cpu=True"
            )
        meshes = (p.device_mesh for p in self.model.parameters() if isinstance(p, DTensor))
        refused = {
            "fully_shard": any(mesh != grid.mesh for mesh in meshes),
            "fsdp": args.fsdp,
            "deepspeed": args.deepspeed,
            "parallelism_config": args.parallelism_config,
            "auto_find_batch_size": args.auto_find_batch_size,
            "eval_use_gather_object": args.eval_use_gather_object,
            "dispatch_batches": args.accelerator_config.dispatch_batches,
            "batch_rebalance": getattr(args, "train_sampling_strategy", "") == "batch_rebalance",
        }
        for name in (name for name, given in refused.items() if given):
            raise ValueError(f"hf.Trainer cannot use {name} with a model on {grid!r}; leave it out")

    def get_total_train_batch_size(self, args: Any) -> int:
        """The examples of one optimizer step, over all replicas."""
        return int(super().get_total_train_batch_size(args)) // self._grid_size

    def floating_point_ops(self, inputs: Any) -> float:
        """This rank's share of a batch's operations."""
        return float(super().floating_point_ops(inputs)) / self._grid_size

    def training_step(self, model: nn.Module, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Run forward and backward on sharded logits; before a step, average over the replicas."""
        with sharded_logits(model):
            loss = super().training_step(model, *args, **kwargs)
        if self._replicas and self.accelerator.sync_gradients:
            self._replicas.average_gradients(model)
        return gather(loss)

    @property
    def _grid_size(self) -> int:
        return dist.get_world_size() // self._replicas.count if self._replicas else 1

    @property
    def _is_sharded(self) -> bool:
        return (grid := self._grid) is not None and grid.mesh is not None

    def _move_model_to_device(self, model: nn.Module, device: torch.device) -> None:
        if (grid := grid_of(model)) is None or grid.mesh is None:
            super()._move_model_to_device(model, device)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        folder = Path(output_dir or self.args.output_dir)
        if not self._is_sharded:
            super()._save(output_dir, state_dict)
        elif not self._replicas or self._replicas.index == 0:
            save_pretrained(self.model, folder)
            if self.args.should_save:
                collators = getattr(self.data_collator, "tokenizer", None)
                if (processor := self.processing_class or collators) is not None:
                    processor.save_pretrained(folder)
                torch.save(self.args, folder / transformers.trainer.TRAINING_ARGS_NAME)
        if self.args.should_save and (grid := self._grid) is not None:
            (folder / _GRID_STATE).write_text(json.dumps(grid.state_dict()))

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        super()._save_checkpoint(*args, **kwargs)
        self.accelerator.wait_for_everyone()  # any rank may go on to read it

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if not self._is_sharded:
            super()._save_optimizer_and_scheduler(output_dir)
            return

        def whole(tensor: torch.Tensor) -> torch.Tensor | None:
            tensor = gather(tensor)
            return tensor.cpu() if self.args.should_save else None

        state = tree_map_only(DTensor, whole, self.optimizer.state_dict())
        if self.args.should_save:
            torch.save(state, Path(output_dir, transformers.trainer.OPTIMIZER_NAME))
            schedule = self.lr_scheduler.state_dict()
            torch.save(schedule, Path(output_dir, transformers.trainer.SCHEDULER_NAME))

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        if self.args.process_index == 0:  # one process and several look for different names
            names = "rng_state.pth", "rng_state_0.pth"
            written, other = names if self.args.world_size <= 1 else names[::-1]
            shutil.copyfile(Path(output_dir, written), Path(output_dir, other))

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        folder = Path(resume_from_checkpoint)
        if (grid := self._grid) is None:
            super()._load_from_checkpoint(resume_from_checkpoint, model)
            return
        self._load_weights(folder)
        if (folder / _GRID_STATE).is_file():
            grid.load_state_dict(json.loads((folder / _GRID_STATE).read_bytes()))

    def _load_weights(self, folder: Path) -> None:
        if is_peft_model(self.model):  # whose files hold only the adapters
            super()._load_from_checkpoint(str(folder))
        else:
            Weights(folder, self.model, strict=True).load(self.model)

    def _load_best_model(self) -> None:
        if self._is_sharded:
            self._load_weights(Path(self.state.best_model_checkpoint))
            self.accelerator.wait_for_everyone()  # rank 0 may now delete checkpoints
        else:
            super()._load_best_model()

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        file = Path(checkpoint or "", transformers.trainer.OPTIMIZER_NAME)
        if not (self._is_sharded and checkpoint and file.is_file()):
            super()._load_optimizer_and_scheduler(checkpoint)
            return
        saved = torch.load(file, "cpu", mmap=True)  # so that a rank reads only its shards
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        for index, parameter in enumerate(parameters):
            state = saved["state"].get(index, {})
            for name, value in state.items():
                if torch.is_tensor(value) and name != "step":
                    alike = value.shape == parameter.shape
                    state[name] = laid_out_like(parameter, value) if alike else value.clone()
        self.optimizer.load_state_dict(saved)
        schedule = torch.load(Path(checkpoint, transformers.trainer.SCHEDULER_NAME))
        self.lr_scheduler.load_state_dict(schedule)
