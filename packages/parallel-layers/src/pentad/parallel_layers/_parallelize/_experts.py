"""Expert parallelism for Transformers' fused experts, whose tokens every rank has."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._ops import LocalShard, all_reduce_backward, redistribute
from .._propagation import Scope, shard_of, wrap
from .._sharding import axes_of, replicated
from .._torch_compat import disable_torch_function, outside_selective_checkpointing, own_parameters


@outside_selective_checkpointing
def run_experts(
    scope: Scope, module: Any, body: Callable[..., torch.Tensor], inputs: Sequence[Any]
) -> torch.Tensor | None:
    """Run this rank's experts on the tokens that chose them, and add up the ranks' results.

    Args:
        scope: That of the model.
        module: Its parameters have an entry for each expert.
        body: Its own `forward`, which takes `inputs`.
        inputs: `[tokens, dim]`, and each token's experts and their weights, both `[tokens, k]`.

    Returns:
        The output, or None if the call is of another kind or the experts are not sharded.
    """
    if len(inputs) != 3 or not all(torch.is_tensor(each) and each.ndim == 2 for each in inputs):
        return None
    converter, transport = scope.context.converter, scope.context.transport
    with disable_torch_function():
        held: dict[str, Any] = own_parameters(module)
        stacks = {name: converter.to_local(p) for name, p in held.items() if p is not None}
        experts, *others = {stack.layout[0] for stack in stacks.values()}
        if others or not experts.axes or inputs[1].shape != inputs[2].shape:
            return None
        axes, own, tokens = experts.axes, transport.position.span(experts), shard_of(inputs[0])
        x = redistribute(transport, tokens, replicated(inputs[0].shape), (), axes).local
        chosen, weights = (converter.all_gather(shard_of(each)) for each in inputs[1:])
        weights = all_reduce_backward(transport, weights, axes)
        token, slot = ((chosen >= own.start) & (chosen < own.stop)).nonzero(as_tuple=True)
        rows, factors = x[token], weights[token, slot, None]
        if len(token):
            parameters, count = dict(held), module.num_experts
            held.update({name: stack.local for name, stack in stacks.items()})
            module.num_experts = len(own)
            try:
                y = body(rows, chosen[token, slot, None] - own.start, factors)
            finally:
                held.update(parameters)
                module.num_experts = count
        else:  # the gradients are zeros, and this rank must still take part in their sums
            y = rows * factors + sum(stack.local[:0].sum() for stack in stacks.values())
        partial = x.new_zeros(x.shape).index_add_(0, token, y.to(x.dtype))
        target = tokens.layout if not axes_of(tokens.layout[1:]) else replicated(x.shape)
        total = redistribute(transport, LocalShard(partial, replicated(x.shape)), target, axes)
        return wrap(scope, total)
