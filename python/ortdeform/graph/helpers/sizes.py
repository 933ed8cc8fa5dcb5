"""What a graph states of its tensors' sizes, where shape inference alone would lose it."""

import onnx_ir as ir

from .reading import constant_of, input_at, is_standard

REGROUPING = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
"""These keep the elements and their order."""


def behind(value: ir.Value, *op_types: str) -> list[ir.Value]:
    """The value, and each one before it for as long as nodes of these types lie between."""
    values = [value]
    while (node := values[-1].producer()) and is_standard(node, *op_types):
        if (source := input_at(node, 0)) is None or source in values:
            break
        values.append(source)
    return values


def stated_sizes(value: ir.Value) -> list[int | None] | None:
    """With None for a size that is not fixed, or alone if not even the rank is known."""
    entries, shape = reshape_entries(value), value.shape
    inferred = None if shape is None else [n if isinstance(n, int) else None for n in shape]
    if entries is None or (inferred is not None and len(inferred) != len(entries)):
        return inferred
    return [
        entry if isinstance(entry, int) and entry > 0 else size
        for entry, size in zip(entries, inferred or [None] * len(entries), strict=True)
    ]


def free_sizes(value: ir.Value) -> list[tuple[int, object]]:
    """Each axis that is not fixed, with what stands for its size: a name, or a computed number."""
    names = (
        (axis, size) for axis, size in enumerate(value.shape or ()) if not isinstance(size, int)
    )
    return [
        *((axis, name.value) for axis, name in names if name.value is not None),
        *(
            (axis, behind(entry, *REGROUPING)[-1])
            for axis, entry in enumerate(reshape_entries(value) or ())
            if isinstance(entry, ir.Value)
        ),
    ]


def reshape_entries(value: ir.Value) -> list[int | ir.Value] | None:
    """What the Reshape that made the value asked for: numbers, and tensors of one number."""
    reshape = value.producer()
    target = input_at(reshape, 1) if reshape and is_standard(reshape, "Reshape") else None
    if target is None:
        return None
    concat = target.producer()
    entries: list[int | ir.Value] = []
    for part in concat.inputs if concat and is_standard(concat, "Concat") else [target]:
        if (numbers := constant_of(part)) is not None:
            entries += numbers.flatten().tolist()
        elif part is not None and _holds_one_number(part):
            entries.append(part)
        else:
            return None
    return entries


def _holds_one_number(vector: ir.Value) -> bool:
    node = vector.producer()
    return vector.shape == [1] or (node is not None and is_standard(node, "Unsqueeze"))
