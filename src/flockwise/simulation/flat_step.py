"""The closed-loop step on a padded state, as a function of flat lists of tensors."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from flockwise.controllers.base import Controller
from flockwise.network.channel import Channel
from flockwise.network.neighborhood import Detections
from flockwise.ops.graph import Graph
from flockwise.ops.grid import Grid
from flockwise.ops.padded_search import is_dense
from flockwise.ops.search import NeighborList
from flockwise.simulation.cuda_graph import Tensors
from flockwise.simulation.rollout import LoopState, Step, advance_loop, compute_step
from flockwise.world.episodes import Episodes
from flockwise.world.lifecycle import LifecycleSchedule
from flockwise.world.obstacles import Obstacles
from flockwise.world.state import State

Observer = Callable[[Step], Mapping[Any, Tensor]]
"""A pure function that gives the outputs of each step. Equal observers share a compiled step."""


class NotTraceable(Exception):
    """The step cannot run on a padded state, or cannot be compiled or captured."""


def _register_dataclass(cls: type) -> None:
    names = [field.name for field in fields(cls)]
    pytree.register_pytree_node(
        cls,
        lambda instance: ([getattr(instance, name) for name in names], None),
        lambda values, _: cls(**dict(zip(names, values, strict=True))),
    )


for _class in (State, Episodes, LifecycleSchedule, Obstacles, Grid, Graph, NeighborList, Detections, Channel):
    _register_dataclass(_class)


def compute_signature(loop: LoopState) -> Hashable:
    """Return the structure, shapes and dtypes of `loop`. States with equal ones share a `FlatStep`."""
    leaves, structure = pytree.tree_flatten(loop)
    return structure, tuple(
        (leaf.shape, leaf.dtype, _is_expanded(leaf)) if isinstance(leaf, Tensor) else leaf for leaf in leaves
    )


def get_weights(controller: Controller) -> dict[str, Tensor]:
    """Return the parameters and buffers of `controller`, by name."""
    if not isinstance(controller, nn.Module):
        return {}
    return dict(controller.named_parameters()) | dict(controller.named_buffers())


class FlatStep:
    """`step(carry, constants, weights)` returns the next carry and the step's outputs.

    The *carry* is the tensors of a `LoopState` that a step replaces, and the *constants* are the others.
    The outputs are the observer's, in the order of `output_names`, and then a status vector: the demand of
    each of `capacity_names`, and 1 if an action is not finite.
    """

    def __init__(self, controller: Controller, observe: Observer, loop: LoopState) -> None:
        """Run one step from the initial state `loop`, to find the carry, its layout and the capacities."""
        self._module = _StepModule(controller, observe)
        self._weight_names = [f"controller.{name}" for name in get_weights(controller)]
        leaves, self._structure = pytree.tree_flatten(loop)
        if torch.is_grad_enabled():
            tracked = {id(leaf): leaf.detach().requires_grad_() for leaf in leaves if _is_floating(leaf)}
            leaves = [tracked.get(id(leaf), leaf) for leaf in leaves]
        next_loop, outputs, demands = self._module(pytree.tree_unflatten(leaves, self._structure))
        self.output_names = list(outputs)
        self.capacity_names = list(demands)[:-1]
        next_leaves, next_structure = pytree.tree_flatten(next_loop)
        if next_structure != self._structure or not all(map(_are_compatible, leaves, next_leaves)):
            raise TypeError("the state's structure changes between steps")

        # Leaves that are one tensor both before and after the step share a slot.
        slots: dict[tuple[int, int], list[int]] = {}
        for index, (leaf, next_leaf) in enumerate(zip(leaves, next_leaves, strict=True)):
            if isinstance(leaf, Tensor):
                slots.setdefault((id(leaf), id(next_leaf)), []).append(index)
        replaced = {before for before, after in slots if before != after}
        self._carry_slots = [indices for (before, _), indices in slots.items() if before in replaced]
        self._constant_slots = [indices for (before, _), indices in slots.items() if before not in replaced]
        self._template = [leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self._axis_orders = [
            _get_axis_order(leaf) if isinstance(leaf, Tensor) else [] for leaf in next_leaves
        ]
        self.is_differentiable = [next_leaves[index].requires_grad for index, *_ in self._carry_slots]
        """For each tensor of the carry, whether a gradient can pass through it."""

    def flatten(self, loop: LoopState) -> tuple[Tensors, Tensors]:
        """Return copies of the carry and the constants of `loop`."""
        leaves = pytree.tree_leaves(loop)
        carry = [self._copy_in_layout(leaves[index], index) for index, *_ in self._carry_slots]
        constants = [
            self._copy_in_layout(leaves[index][:1] if _is_expanded(leaves[index]) else leaves[index], index)
            for index, *_ in self._constant_slots
        ]
        return carry, constants

    def unflatten(self, carry: Sequence[Tensor], constants: Sequence[Tensor]) -> LoopState:
        """Return the loop state that consists of `carry` and `constants`."""
        leaves = list(self._template)
        for indices, tensor in zip(
            self._carry_slots + self._constant_slots, [*carry, *constants], strict=True
        ):
            shape = self._template[indices[0]]
            expanded = tensor if tensor.shape == shape else tensor.expand(shape)
            for index in indices:
                leaves[index] = expanded
        return pytree.tree_unflatten(leaves, self._structure)

    def __call__(self, carry: Tensors, constants: Tensors, weights: Tensors) -> tuple[Tensors, Tensors]:
        named_weights = dict(zip(self._weight_names, weights, strict=True))
        loop = self.unflatten(carry, constants)
        next_loop, outputs, demands = torch.func.functional_call(self._module, named_weights, (loop,))
        leaves = pytree.tree_leaves(next_loop)
        next_carry: Tensors = []
        for index, *_ in self._carry_slots:
            leaf = leaves[index]
            # A compiled function specialises on the strides of its inputs, and on which of them are aliases.
            is_alias = leaf._base is not None or any(
                leaf is other for other in [*next_carry, *carry, *constants]
            )
            is_in_layout = leaf.permute(self._axis_orders[index]).is_contiguous()
            next_carry.append(leaf if is_in_layout and not is_alias else self._copy_in_layout(leaf, index))
        return next_carry, [*outputs.values(), torch.stack(list(demands.values()))]

    def _copy_in_layout(self, tensor: Tensor, leaf_index: int) -> Tensor:
        order = self._axis_orders[leaf_index]
        inverse_order = sorted(range(len(order)), key=order.__getitem__)
        return tensor.permute(order).clone(memory_format=torch.contiguous_format).permute(inverse_order)


class _StepModule(nn.Module):
    """Wraps the step in an `nn.Module`, so that `functional_call` can substitute the controller's weights."""

    def __init__(self, controller: Controller, observe: Observer) -> None:
        super().__init__()
        self.controller = controller
        self.observe = observe

    def forward(self, loop: LoopState) -> tuple[LoopState, Mapping[Any, Tensor], dict[str, Tensor]]:
        state = loop.state
        assert state.capacities
        state.capacities.pop_demands()
        step = compute_step(self.controller, loop)
        outputs = self.observe(step)
        has_diverged = ~step.controls.detach().sum().isfinite()
        if not is_dense(len(state.positions), step.scenario.agents, state.positions.device):
            # The exact search needs finite positions.
            step = replace(step, controls=step.controls.nan_to_num(0))
        # The last step advances too, and must not take a task past its last step.
        clamped_state = replace(state, step=state.step.clamp_max(step.scenario.steps - 2))
        next_loop = advance_loop(self.controller, replace(step, state=clamped_state))
        return next_loop, outputs, state.capacities.pop_demands() | {"diverged": has_diverged.long()}


def _is_floating(leaf: object) -> bool:
    return isinstance(leaf, Tensor) and leaf.is_floating_point()


def _is_expanded(tensor: Tensor) -> bool:
    return tensor.ndim > 0 and len(tensor) > 1 and tensor.stride(0) == 0


def _are_compatible(leaf: Any, next_leaf: Any) -> bool:
    if isinstance(leaf, Tensor) and isinstance(next_leaf, Tensor):
        return (leaf.shape, leaf.dtype) == (next_leaf.shape, next_leaf.dtype)
    return type(leaf) is type(next_leaf) and leaf == next_leaf


def _get_axis_order(tensor: Tensor) -> list[int]:
    """Return the axes from the outermost to the innermost in memory."""
    return sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis])
