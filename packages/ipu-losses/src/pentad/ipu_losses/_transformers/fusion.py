"""Makes a language model's head hand `LazyLogits` to the model's own loss code."""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any, Callable, Iterator, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pentad.ipu_losses._torch_compat import has_memory, has_output_hooks, is_compiling
from pentad.ipu_losses._transformers.lazy_logits import CannotFuse, LazyLogits

_Model = TypeVar("_Model", bound=nn.Module)
# On the model. It still switches the fusion off after another library has wrapped `forward`.
_SWITCH = "_fuses_lm_loss"


def fuse_lm_loss(model: _Model) -> _Model:
    """Makes a Transformers language model compute its training loss without its logits.

    A call with `labels`, in training mode or with gradients on, then gives the same loss and
    gradients, and `logits=None`. Generation, calls without labels, and evaluation under `no_grad`
    are as before. The model is changed in place, and its weights and checkpoints are not.

    Args:
        model: the model, or a wrapper that holds it, such as PEFT's or DDP's.

    Raises:
        ValueError: if the model does something with its logits that needs them all, or if the fused
            loss differs from its own on a small input. The model is then unchanged.
    """
    own = _language_model(model)
    if all(has_memory(each) and not each.is_meta for each in own.parameters()):
        _check_on_a_small_input(own)
    if _SWITCH not in vars(own):
        own.forward = _FusedForward(own, vars(own).get("forward"))
    vars(own)[_SWITCH] = True
    return model


def unfuse_lm_loss(model: _Model) -> _Model:
    """Undoes `fuse_lm_loss`, in place."""
    own = _language_model(model)
    if isinstance(own.forward, _FusedForward):
        _set_forward(own, own.forward.previous)
        del vars(own)[_SWITCH]
    elif _SWITCH in vars(own):
        vars(own)[_SWITCH] = False
    return model


def _language_model(model: nn.Module) -> Any:
    for each in model.modules():
        if hasattr(type(each), "get_output_embeddings") and _head(each) is not None:
            return each
    raise ValueError(
        f"{type(model).__name__} holds no model with a language-model head: load it with "
        "AutoModelForCausalLM, or call linear_cross_entropy on its hidden states"
    )


def _head(model: Any) -> Any:
    return model.get_output_embeddings()


def _set_forward(module: nn.Module, forward: Callable[..., Any] | None) -> None:
    if forward is None:
        del module.forward
    else:
        module.forward = forward


class _FusedForward:
    """Passes for a bound method, which `Trainer` inspects and Accelerate wraps, but pickles."""

    def __init__(self, model: nn.Module, previous: Callable[..., Any] | None) -> None:
        self.__self__, self.previous = model, previous
        self.labels_at = [*self.__signature__.parameters, "labels"].index("labels")

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self.__self__).forward.__get__(self.__self__))

    @property
    def __func__(self) -> Callable[..., Any]:
        @functools.wraps(type(self.__self__).forward)
        def forward(model: nn.Module, *args: Any, **kwargs: Any) -> Any:
            return self._run(model, args, kwargs)

        del forward.__wrapped__  # Accelerate unwraps as far as it can.
        forward.__signature__ = inspect.signature(type(self.__self__).forward)  # type: ignore[attr-defined]
        return forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self.__self__, args, kwargs)

    def _run(self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        forward = self.previous or functools.partial(type(model).forward, model)
        labels = args[self.labels_at] if len(args) > self.labels_at else kwargs.get("labels")
        trains = model.training or torch.is_grad_enabled()
        if labels is None or not trains or not getattr(model, _SWITCH, False):
            return forward(*args, **kwargs)
        return _without_logits(model, forward, args, kwargs)


def _without_logits(
    model: nn.Module, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    head = _head(model)
    deferral = _Deferral(head)
    try:
        # The mode slows every operator that runs under it, but not one that is compiled.
        with deferral if is_compiling() else _during_calls(head, deferral):
            output = forward(*args, **kwargs)
        if not deferral.layers:
            raise CannotFuse("its logits do not come from F.linear in its output embeddings")
    except CannotFuse as error:
        raise ValueError(f"fuse_lm_loss cannot fuse {type(model).__name__}: {error}") from error
    if isinstance(output, tuple):
        return tuple(None if isinstance(each, LazyLogits) else each for each in output)
    return type(output)(**{k: v for k, v in output.items() if not isinstance(v, LazyLogits)})


@contextlib.contextmanager
def _during_calls(head: nn.Module, deferral: _Deferral) -> Iterator[None]:
    previous, forward = vars(head).get("forward"), head.forward

    def deferring(*args: Any, **kwargs: Any) -> Any:
        with deferral:
            return forward(*args, **kwargs)

    head.forward = deferring
    try:
        yield
    finally:
        _set_forward(head, previous)


class _Deferral(TorchFunctionMode):
    """Puts off each `F.linear` that has an output for every class."""

    def __init__(self, head: Any) -> None:
        super().__init__()
        self.layers = 0
        self.classes = head.weight.shape[0]
        self.only = list(head.parameters()) if is_compiling() else None
        # A hook may free the weights when the head returns, as FSDP's and offloading do.
        self.copies = any(has_output_hooks(m) or "forward" in vars(m) for m in head.modules())

    def _is_heads(self, matrix: Tensor) -> bool:
        known = self.only is None or any(matrix is each for each in self.only)
        return known and matrix.shape[0] == self.classes

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is not F.linear or not self._is_heads(args[1]):
            return func(*args, **(kwargs or {}))
        hidden, matrix = args[:2]
        bias = args[2] if len(args) > 2 else (kwargs or {}).get("bias")
        if hasattr(matrix, "device_mesh"):
            raise CannotFuse(
                "its head is sharded by tensor parallelism, whose own loss works on each rank's "
                "share of the logits: leave fuse_lm_loss out"
            )
        if type(matrix) not in (Tensor, nn.Parameter):
            raise CannotFuse(f"its head's weight is a {type(matrix).__name__}, not a plain tensor")
        if self.copies:
            matrix, bias = matrix.clone(), None if bias is None else bias.clone()
        self.layers += 1
        return LazyLogits(hidden, matrix, bias)


def _check_on_a_small_input(model: Any) -> None:
    head, modes = _head(model), {each: each.training for each in model.modules()}
    device = model.get_input_embeddings().weight.device
    tokens = (torch.arange(8, device=device) * 5 + 3).remainder(head.weight.shape[0]).unsqueeze(0)
    inputs = {"input_ids": tokens, "labels": tokens}
    try:
        model.eval()
        # Some models draw random numbers even in evaluation, as for LayerDrop.
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            own, fused = model(**inputs)[0], _without_logits(model, model, (), inputs)[0]
    finally:
        for module, training in modes.items():
            module.training = training
    # The model may have rounded its logits to bfloat16, under autocast too.
    if not torch.allclose(own.float(), fused.float(), rtol=1e-2, atol=1e-3):
        raise ValueError(
            f"fuse_lm_loss cannot fuse {type(model).__name__}: on a small input its own loss is "
            f"{own.tolist()}, and the fused one {fused.tolist()}"
        )
