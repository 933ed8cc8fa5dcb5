"""Pieces of standard forms, in ONNX's text format.

Each optional step is an If on an attribute or on an input's presence, which runtimes fold away.
"""


def function(signature: str, *body: str) -> str:
    header = '<domain: "ortdeform", opset_import: ["" : 19, "ortdeform" : 1]>'
    return "\n".join([header, f"{signature} => (Y) {{", *body, "}"])


def if_set(attribute: str, y: str, x: str, *branches: str, to: int = 1) -> str:
    return f"""{y}_setting = Constant <value_int: int = @{attribute}> ()
        {y}_case = Constant <value_int = {to}> ()
        {y}_wanted = Equal ({y}_setting, {y}_case)
        {_choice(y, x, *branches)}"""


def if_given(optional: str, y: str, x: str, steps: str) -> str:
    """Only an operator with any number of inputs, such as Sum, may name one that is absent."""
    return f"{y}_wanted = OptionalHasElement ({optional})  {_choice(y, x, steps)}"


def plus(optional: str, y: str, x: str) -> str:
    return if_given(optional, y, x, f"{{y}} = Sum ({{x}}, {optional})")


def _choice(y: str, x: str, steps: str, otherwise: str = "{y} = Identity ({x})") -> str:
    """From `x` to `y`, by the condition `<y>_wanted`."""
    return f"""{y} = If ({y}_wanted) <
        then_branch = {y}_then () => ({y}_made) {{ {steps.format(x=x, y=f"{y}_made")} }},
        else_branch = {y}_else () => ({y}_kept) {{ {otherwise.format(x=x, y=f"{y}_kept")} }}>"""
