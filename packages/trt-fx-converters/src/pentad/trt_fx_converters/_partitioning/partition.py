"""Decides which nodes go into which engine, and which stay in torch."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from .._graph import nodes
from .._graph.program import Program
from .._signature import Port
from .._torch_compat import OpOverload, expression, is_contiguous_or_false, schema
from .profile import Profile

_READS_LAYOUT = ("as_strided", "resize", "sym_stride", "sym_storage_offset")


@dataclasses.dataclass
class Region:
    """The part of a program that becomes one engine.

    Attributes:
        program: that part alone. Its inputs are `tensors`, then `sizes`.
        tensors: the nodes of the whole program that it reads.
        sizes: the input axes that it needs and cannot tell from `tensors`. Each travels as the
            length of an empty tensor.
        results: the nodes of the whole program that it gives.
    """

    program: Program
    tensors: list[Node]
    sizes: list[tuple[Node, int]]
    results: list[Node]


class Partition:
    """The nodes that stay in torch, each with its reason, and the regions that the rest form.

    Weights, sizes and what is computed from weights alone are on neither side: whoever needs
    one gets a copy.
    """

    def __init__(self, program: Program, dtypes: Collection[torch.dtype], smallest: int) -> None:
        self.program, self.profile = program, Profile(program)
        self.in_torch: dict[Node, str] = {}
        self._dtypes, self._smallest = dtypes, smallest
        self._ends = [*program.graph.output_node().all_input_nodes, *program.written.values()]
        self._on_gpu = any(node.meta["val"].is_cuda for node in program.inputs)
        for node in program.graph.nodes:
            if node.op == "call_function" and (reason := self._why_in_torch(node)):
                self.keep(node, reason)
        self._keep_shared_memory()

    def keep(self, node: Node, reason: str) -> None:
        """Leaves `node` to torch."""
        pending = [(node, reason)]
        while pending:
            node, reason = pending.pop()
            node = _maker(node)
            if node.op != "call_function" or node in self.in_torch:
                continue
            self.in_torch[node] = reason
            if nodes.short_name(node).startswith(_READS_LAYOUT):
                why = f"{node.name} reads its layout in memory, which an engine does not keep"
                pending += [(each, why) for each in _laid_out_by(node.args[0])]

    def steps(self) -> list[Node | Region]:
        """The regions, and the nodes that torch must run, in an order that can be run."""
        while True:
            levels = self._levels()
            groups: dict[int, list[Node]] = collections.defaultdict(list)
            for node, level in levels.items():
                groups[level].append(node)
            crossing = self._crossing(levels)
            moved = dict(self._misplaced(levels, groups, crossing))
            if not moved:
                break
            for node, reason in moved.items():
                self.keep(node, reason)
        steps: list[Node | Region] = []
        for level, members in sorted(groups.items()):
            if level % 2 == 0:
                steps += members
            elif results := [node for node in members if node in crossing]:
                steps.append(self._region(members, results, levels))
        return steps

    def _why_in_torch(self, node: Node) -> str | None:
        fakes = [node.meta.get("val"), *(each.meta.get("val") for each in node.all_input_nodes)]
        if nodes.data_symbols(fakes):
            return "it has a size or a number that depends on the values of a tensor"
        if nodes.short_name(node).startswith("rand"):
            return "it draws random numbers, which torch's seed should govern"
        if self._on_gpu and any(not x.is_cuda and x.dim() for x in nodes.tensors_in(fakes)):
            return "it works on the CPU"
        return None

    def _keep_shared_memory(self) -> None:
        """An output that is a view of an input or of another output must remain one."""
        chains = [list(_views_behind(node)) for node in dict.fromkeys(self._ends)]
        counts = collections.Counter(chain[-1] for chain in chains)
        for *views, base in chains:
            if base in self.program.inputs or counts[base] > 1:
                for view in views:
                    self.keep(view, f"an output shares its memory with {base.name}")

    def _levels(self) -> dict[Node, int]:
        """The earliest turn of each node. Torch takes the even turns, and engines the odd."""
        levels = dict.fromkeys(self.program.inputs, 0)
        reached = dict(levels)  # of sizes too, which torch can give once it has their tensor
        last_random = 0
        for node in self.program.graph.nodes:
            if node.op != "call_function":
                continue
            level = max((reached.get(each, 0) for each in node.all_input_nodes), default=0)
            in_torch = _maker(node) in self.in_torch
            if not in_torch and _is_size(node):
                reached[node] = level
                continue
            if not in_torch and not any(each in reached for each in node.all_input_nodes):
                continue
            if node.target is torch.ops.aten._assert_scalar.default and not in_torch:
                continue  # the shape constraints check it
            if in_torch and torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
                level = last_random = max(level, last_random)
            levels[node] = reached[node] = level + (level % 2 == in_torch)
        return levels

    def _crossing(self, levels: dict[Node, int]) -> set[Node]:
        """The nodes that are read in another turn than their own."""
        crossing: set[Node] = set()
        pending = list(self._ends)
        for node, level in levels.items():
            others = [each for each in node.all_input_nodes if levels.get(each) != level]
            pending += [each for each in others if each in levels or level % 2 == 0]
        while pending:  # torch measures a tensor for its size, where an engine has a formula
            node = pending.pop()
            if node not in crossing:
                crossing.add(node)
                pending += [] if node in levels else node.all_input_nodes
        return crossing & levels.keys()

    def _misplaced(
        self, levels: dict[Node, int], groups: dict[int, list[Node]], crossing: set[Node]
    ) -> Iterator[tuple[Node, str]]:
        for node in levels:
            if node in crossing and self._port(node) is None:
                why = f"{node.name} has a dtype or a shape that cannot enter or leave an engine"
                near = [node] if levels[node] % 2 else node.users
                yield from ((each, why) for each in near if levels.get(each, 0) % 2)
        for level, members in groups.items():
            if level % 2 and sum(not nodes.is_item(each) for each in members) < self._smallest:
                why = f"its region has fewer than {self._smallest} nodes"
                yield from ((each, why) for each in members)

    def _port(self, node: Node) -> Port | None:
        fake = node.meta.get("val")
        if not isinstance(fake, torch.Tensor) or fake.dtype not in self._dtypes:
            return None
        if fake.layout != torch.strided or (self._on_gpu and not fake.is_cuda):
            return None
        shape: Any = tuple(map(self.profile.axis, fake.shape))
        return None if None in shape else Port(node.name, fake.dtype, shape)

    def _region(self, members: list[Node], results: list[Node], levels: dict[Node, int]) -> Region:
        graph, inside = Graph(), set(members)
        part = Program(graph, {}, {}, ranges=self.program.ranges)
        needed = closure(members, lambda n: n in inside or not (n in levels or _is_size(n)))
        copies: dict[Node, Node] = {}
        tensors: list[Node] = []
        for node in needed:
            is_input = node in levels and node not in inside
            if is_input or _is_size(node) or node in self.program.constants:
                copy = copies[node] = graph.placeholder(node.name)
                copy.name, copy.meta = node.name, dict(node.meta)
                if is_input and (port := self._port(node)):
                    part.inputs[copy] = port
                    tensors.append(node)
                else:
                    part.constants[copy] = self.program.constants.get(node, node.meta.get("val"))
            else:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].name = node.name

        told = [size for node in tensors for size in node.meta["val"].shape]
        known = {expression(s) for s in told if isinstance(s, torch.SymInt)}
        unknown: set[sympy.Symbol] = nodes.symbols([n.meta.get("val") for n in needed]) - known
        sizes = list(self.profile.sources(unknown))
        for source, axis in sizes:
            carrier = graph.placeholder(f"{source.name}_size_{axis}")
            carrier.meta["val"] = source.meta["val"].shape[axis]
            length = self.program.inputs[source].shape[axis]
            part.inputs[carrier] = Port(carrier.name, torch.float32, (length, 0))
        graph.output(tuple(copies[node] for node in results))
        return Region(part, tensors, sizes, results)


def closure(roots: Iterable[Node], follows: Any) -> list[Node]:
    """`roots` and what they read, in graph order, looking behind only the nodes that `follows`."""
    found: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += node.all_input_nodes if follows(node) else []
    return sorted(found)


def _maker(node: Node) -> Node:
    """The call that gives a result, which may be one of several."""
    while nodes.is_item(node):
        node = node.all_input_nodes[0]
    return node


def _is_size(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*nodes.SYMBOLIC, int, float)) and (
        not isinstance(node.target, OpOverload) or nodes.short_name(node).startswith("sym_")
    )


def _views_behind(node: Node) -> Iterator[Node]:
    """`node` and each tensor that it may be a view of; the last owns the memory."""
    while True:
        yield node
        maker = _maker(node)
        op = maker.target
        if not isinstance(op, OpOverload) or not any(r.alias_info for r in schema(op).returns):
            return
        source = maker.all_input_nodes[0]
        if source.meta["val"].dtype != node.meta["val"].dtype:
            return
        node = source


def _laid_out_by(tensor: Any) -> list[Node]:
    """The nodes without which `tensor` would lie otherwise in memory."""

    def has_own_layout(node: Node) -> bool:
        is_view = len(list(_views_behind(node))) > 1
        return is_view or not all(map(_is_plain, nodes.tensors_in(node.meta.get("val"))))

    return [node for node in closure([tensor], has_own_layout) if has_own_layout(node)]


def _is_plain(fake: torch.Tensor) -> bool:
    return bool(is_contiguous_or_false(fake))
