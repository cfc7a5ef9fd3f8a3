"""What a checkpoint holds and what a graph asks for, in one form."""

from __future__ import annotations

from dataclasses import replace

from ckptscope.analysis.inspect.scopes import natural_key
from ckptscope.analysis.pairing.engine import Item
from ckptscope.errors import UsageError
from ckptscope.model import Kind, Model, Role
from ckptscope.model.names import plain_name
from ckptscope.readers.common.roles import possible_owners


def items_of(checkpoint: Model, target: Model) -> tuple[list[Item], list[Item]]:
    """The stored and the wanted items, each in the order of its graph, or else of their names."""
    if not checkpoint.tensors:
        raise UsageError(
            "holds no values to restore", where=checkpoint.path, hint="Name the checkpoint first."
        )
    wanted = _restored_by(target) or [
        item for item in _stored_in(target) if target.graph is None or item.role is not Role.OTHER
    ]
    if not wanted:
        hint = "Name a .meta, .pb or .pbtxt with variables, or another checkpoint."
        raise UsageError("has no variables to restore into", where=target.path, hint=hint)
    stored = _stored_in(checkpoint)
    # Object paths are compared with each other, but say nothing to a side that has variable names.
    if bool(checkpoint.tensors.aliases) != bool(target.tensors.aliases):
        stored, wanted = _by_alias(stored, checkpoint), _by_alias(wanted, target)
    return _with_owners(stored, checkpoint), _with_owners(wanted, target)


def _stored_in(model: Model) -> list[Item]:
    names = [variable.key for variable in model.variables if variable.key in model.tensors]
    tensors = (
        model.tensors[name or ""] for name in dict.fromkeys([*names, *sorted(model.tensors, key=natural_key)])
    )
    return [
        Item(tensor.name, plain_name(tensor.name), tensor.dtype, tensor.shape, model.role(tensor.name))
        for tensor in tensors
        # The table of the variables' own names is no variable.
        if not (model.tensors.aliases and tensor.dtype.kind is Kind.STRING and tensor.name.startswith("_"))
    ]


def _restored_by(model: Model) -> list[Item]:
    """The parts of a partitioned variable are one item."""
    items = {
        each.key: Item(each.key, plain_name(each.key), each.dtype, each.full_shape or each.shape, each.role)
        for each in model.variables
        if each.key is not None
    }
    return list(items.values())


def _by_alias(items: list[Item], model: Model) -> list[Item]:
    return [
        replace(item, label=plain_name(model.tensors.aliases.get(item.name, item.name))) for item in items
    ]


def _with_owners(items: list[Item], model: Model) -> list[Item]:
    names = {item.name for item in items}

    def owner(item: Item) -> str | None:
        usage = model.usage.get(item.name)
        if usage is not None and usage.owner in names:
            return usage.owner
        owners = () if item.role is Role.PARAMETER else possible_owners(item.name)
        return next((name for name in owners if name in names), None)

    return [replace(item, owner=owner(item)) for item in items]
