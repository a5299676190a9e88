"""Decides the role of each module of a model, and the layout of each parameter."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import nn

from .._modules import base_modules, base_of, expert_count, features_of, is_from, is_transposed
from .._sharding import DimSharding, Layout, Mode, replicated, sectioned
from .._torch_compat import own_parameters
from ._fused import sections_of
from ._pairs import Pair, PairFinder
from ._tp_plan import own_hints, read_plan


class Role(NamedTuple):
    """How a module takes part in sharding propagation.

    Attributes:
        style: Its name, in Transformers' words where they have one.
        output: What becomes of a sharded output. "sharded" leaves it. "residual" leaves it only if
            it is sharded by token, for sequence parallelism. With "whole" there is none.
        starts: It is the first layer of a pair.
        ends: It is the last.
        reason: Why it all-gathers its output.
        sections: The sharding of a fused projection's outputs, if its weight is stored otherwise.
    """

    style: str = ""
    output: str = "whole"
    starts: bool = False
    ends: bool = False
    reason: str = ""
    sections: DimSharding | None = None


COLUMN = Role("colwise", "sharded", starts=True)
ROW = Role("rowwise", "residual", ends=True)
LOGITS = Role("logits", "sharded")
EXPERTS = Role("experts", "residual")
_MULTI_HEAD = Role("attention", "residual", starts=True, ends=True)
_NO_PAIR = "no layer was found to pair it with"
_NOT_IN_PLAN = "tp_plan does not pair it"


@dataclass
class ShardingPlan:
    """Modules without a role run as they are, and parameters without a layout are replicated."""

    roles: dict[nn.Module, Role] = field(default_factory=dict)
    layouts: dict[int, Layout] = field(default_factory=dict)
    pairs: dict[nn.Module, list[Pair]] = field(default_factory=dict)

    def lay_out(self, module: nn.Module, weight: Layout, bias: DimSharding) -> None:
        """Give a layer the layout `[out, in]`. Of tied layers, the first decides."""
        parameters = own_parameters(module)
        self.layouts.setdefault(
            id(parameters["weight"]), weight[:: -1 if is_transposed(module) else 1]
        )
        if (own := parameters.get("bias")) is not None and own.shape == (bias.size,):
            self.layouts.setdefault(id(own), (bias,))

    def add_adapter(self, kind: str, adapter: nn.Module, base: Role, weight: Layout) -> None:
        """Shard LoRA's `A` like the inputs of the adapted layer, and `B` like the outputs."""
        if (features := features_of(adapter)) is None:
            return
        outputs, inputs = replicated(features)
        output = "whole" if base.output == "whole" else "residual"
        if kind == "lora_A" and inputs.size == weight[1].size:
            self.lay_out(adapter, (outputs, weight[1]), outputs)
            self.roles[adapter] = Role(kind, output)
        elif kind == "lora_B" and outputs.size == weight[0].size:
            self.lay_out(adapter, (weight[0], inputs), weight[0])
            self.roles[adapter] = Role(kind, base.output, sections=base.sections)


def sharding_plan(
    model: nn.Module,
    mode: Mode,
    tp_plan: Any = None,
    gather_logits: bool = True,
    alone: bool = True,
) -> ShardingPlan:
    """Plan from `tp_plan`, else from the model's own plan and its structure.

    Unless the grid is `alone` in its mesh, FSDP2 may come to shard along another axis. It knows
    only torch's placements, so fused projections are then stored in plain chunks.
    """
    explicit = tp_plan is not None and tp_plan != "auto"
    styles = read_plan(model, tp_plan) if explicit else own_hints(model)
    head = _head(model, required=not gather_logits)
    finder = PairFinder(
        {module: style for module, style in styles.items() if style in ("colwise", "rowwise")},
        only_hinted=explicit,
        excluded=[head] if head is not None else [],
    )
    finder.visit(model)
    planner = _Planner(mode, finder.pairs, styles if explicit else None, alone)
    for _, module in base_modules(model):
        planner.add(module, is_head=module is head)
    for layer in model.modules():
        if (base := base_of(layer)) is not layer and features_of(base) is not None:
            weight = planner.plan.layouts[id(base.weight)][:: -1 if is_transposed(base) else 1]
            for kind, adapters in layer.named_children():
                for adapter in adapters.children():
                    planner.plan.add_adapter(kind, adapter, planner.plan.roles[base], weight)
    return planner.plan


def _head(model: nn.Module, required: bool) -> nn.Module | None:
    """The layer that makes the logits, also where a module of the user's wraps the model."""
    inner: Any = next((m for m in model.modules() if hasattr(m, "get_output_embeddings")), None)
    head = None if inner is None else inner.get_output_embeddings()
    if isinstance(head, nn.Module) and features_of(base_of(head)):
        return base_of(head)
    if not required:
        return None
    if linears := [module for _, module in base_modules(model) if features_of(module)]:
        return linears[-1]
    raise ValueError("gather_logits=False, but the model has no linear layer; leave it out")


class _Planner:
    """Adds modules to a plan in the model's order. `styles` are those of a user's `tp_plan`."""

    def __init__(
        self,
        mode: Mode,
        pairs: dict[nn.Module, list[Pair]],
        styles: dict[nn.Module, str] | None,
        store_sections: bool,
    ) -> None:
        self.plan = ShardingPlan(pairs=pairs)
        self._mode, self._styles, self._store_sections = mode, styles, store_sections
        self._every_axis = mode.axes("heads").features_out
        self._owners = {
            member: (owner, pair)
            for owner, own in pairs.items()
            for pair in own
            for member in (*pair.columns, pair.row, *pair.bottlenecks)
        }
        attention = {o: p for o, own in pairs.items() for p in own if p.is_attention}
        self._head_counts = {
            child: [n for name, n in vars(owner).items() if name.endswith("heads")]
            for owner in attention
            for child in owner.children()
        }
        self._widths = {own.outputs for p in attention.values() if (own := features_of(p.row))}

    def add(self, module: nn.Module, is_head: bool) -> None:
        style = (self._styles or {}).get(module)
        if module in self.plan.roles:
            return
        if style == "replicate":
            self.plan.roles[module] = Role(style)
            for parameter in module.parameters(recurse=False):
                self.plan.layouts.setdefault(id(parameter), replicated(parameter.shape))
        elif features_of(module) is not None:
            self._linear(module, style, is_head)
        elif isinstance(module, nn.Embedding):
            self._embedding(module, style)
        elif isinstance(module, nn.MultiheadAttention):
            self._multi_head_attention(module, paired=self._styles is None or style == "colwise")
        elif expert_count(module):
            self._experts(module)
        else:
            self._stem(module)

    def _linear(self, module: nn.Module, style: str | None, is_head: bool) -> None:
        features, (owner, pair) = features_of(module), self._owners.get(module, (None, None))
        assert features is not None
        if owner is not None and pair is not None and module not in pair.bottlenecks:
            row = features_of(pair.row)
            assert row is not None
            fused = any((features_of(c) or row).outputs > row.inputs for c in pair.columns)
            # Masks and caches need the whole batch, so attention is 1D in every mode.
            splits = ("heads", "merge") if pair.is_attention or fused else ("column", "row")
            if module is pair.row:
                self._matrix(module, ROW, splits[1])
            elif features.outputs > row.inputs and self._every_axis:
                sections, role = self._sections(sections_of(owner, module), COLUMN)
                self.plan.roles[module] = role
                self.plan.lay_out(module, (sections, DimSharding(features.inputs)), sections)
            else:
                self._matrix(module, COLUMN, splits[0])
            return
        # A layer with few outputs, such as a head, would leave most ranks nothing to hold.
        few = features.outputs < min(features.inputs, self._mode.count(self._every_axis))
        by_rows = style.startswith("rowwise") if style else few or pair is not None
        reason = _NO_PAIR if self._styles is None else _NOT_IN_PLAN
        reason = "it is the first factor of a low-rank projection" if pair else reason
        role = Role("rowwise_split_input" if by_rows else "colwise_gather_output", reason=reason)
        self._matrix(module, LOGITS if is_head else role, "whole" if by_rows else "column")

    def _matrix(self, module: nn.Module, role: Role, split: str) -> None:
        features = features_of(module)
        assert features is not None
        self.plan.roles[module] = role
        bias = DimSharding(features.outputs, self._mode.axes(split).features_out)
        self.plan.lay_out(module, self._mode.weight(*features, split), bias)

    def _sections(self, sizes: tuple[int, ...], role: Role) -> tuple[DimSharding, Role]:
        """How to store a fused projection's outputs, and its role."""
        chunked = DimSharding(sum(sizes), self._every_axis)
        sharding = sectioned(self._mode.shape, tuple(chunked._replace(size=n) for n in sizes))
        if self._store_sections or sharding == chunked:
            return sharding, role
        return chunked, role._replace(sections=sharding)

    def _embedding(self, module: nn.Embedding, style: str | None) -> None:
        weight = own_parameters(module).get("weight")
        if weight is None or module.max_norm is not None:
            return
        rows, width = weight.shape
        is_bias = width in self._head_counts.get(module, ())  # a relative bias for each head
        if is_bias or style == "colwise":
            role = Role("embedding_colwise", "sharded" if is_bias else "residual")
            layout: Layout = DimSharding(rows), DimSharding(width, self._every_axis)
        else:
            role, layout = Role("embedding_rowwise"), self._mode.weight(rows, width, "column")
        self.plan.roles[module] = role
        self.plan.layouts.setdefault(id(weight), layout)

    def _multi_head_attention(self, module: nn.MultiheadAttention, paired: bool) -> None:
        role = _MULTI_HEAD if paired else Role("colwise_gather_output", reason=_NOT_IN_PLAN)
        fused, self.plan.roles[module] = self._sections((module.embed_dim,) * 3, role)
        self._widths.add(module.embed_dim)
        for name, parameter in module.named_parameters(recurse=False):
            if name.endswith(("proj_weight", "proj_bias")):
                alone = DimSharding(len(parameter), self._every_axis)
                rows = fused if name.startswith("in_") else alone
                self.plan.layouts.setdefault(
                    id(parameter), (rows, *replicated(parameter.shape[1:]))
                )
        if features_of(base_of(module.out_proj)):
            self._matrix(base_of(module.out_proj), Role(ROW.style), "merge")

    def _experts(self, module: nn.Module) -> None:
        # Transformers' interface promises a weighted sum over each token's experts.
        known = is_from("transformers", module) and "has_gate" in vars(module)
        alone = len(list(module.parameters())) == len(list(module.parameters(recurse=False)))
        self.plan.roles[module] = EXPERTS if known and alone else EXPERTS._replace(style="stacked")
        for parameter in module.parameters(recurse=False):
            experts = DimSharding(len(parameter), self._every_axis)
            self.plan.layouts.setdefault(id(parameter), (experts, *replicated(parameter.shape[1:])))

    def _stem(self, module: nn.Module) -> None:
        """The convolutions and position tables that make a transformer's tokens."""
        is_convolution = type(module) in (nn.Conv1d, nn.Conv2d, nn.Conv3d) and module.groups == 1
        weight = own_parameters(module).get("weight")
        if is_convolution and weight is not None and len(weight) in self._widths:
            outputs = DimSharding(len(weight), self._every_axis)
            self.plan.roles[module] = Role("colwise_gather_output")
            self.plan.lay_out(module, (outputs, *replicated(weight.shape[1:])), outputs)
        for name, parameter in module.named_parameters(recurse=False):
            if "pos" in name and parameter.ndim > 1 and parameter.shape[-1] in self._widths:
                *rest, width = parameter.shape
                layout = (*replicated(rest), DimSharding(width, self._every_axis))
                self.plan.layouts.setdefault(id(parameter), layout)
