"""Draws a program for Graphviz."""

from .. import _native


def graph_of(program: _native.Program) -> str:
    """Ops are boxes, and persistable variables are shaded. Edges bear the names of slots."""
    lines = ["digraph program {"]
    nodes = {var.name: f"var{number}" for number, var in enumerate(program.vars())}
    for var in program.vars():
        label = _quoted(var.name, f"{var.dtype}{list(var.shape)}")
        lines.append(f"  {nodes[var.name]} [label={label}{', style=filled' * var.persistable}];")
    for number, op in enumerate(program.ops()):
        lines.append(f"  op{number} [label={_quoted(op.type)}, shape=box];")
        for slots, arrow in ((op.inputs, "{var} -> op{op}"), (op.outputs, "op{op} -> {var}")):
            lines += [
                f"  {arrow.format(var=nodes[name], op=number)} [label={_quoted(slot)}];"
                for slot, names in slots.items()
                for name in names
                if name in nodes
            ]
    return "\n".join([*lines, "}\n"])


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
