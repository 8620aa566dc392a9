"""Prints docs/operators.md from the ops' schemas. A test keeps the page equal to this."""

from collections.abc import Iterator

from sparsefluid import _native

INTRODUCTION = """\
# Operators

Generated from the ops' schemas: `.venv/bin/python tools/write_op_reference.py > docs/operators.md`.

Every op runs on the CPU and on CUDA, in float32 and float64, and takes empty inputs. Run one by
itself with `fluid.op.Operator(type, **slots_and_attrs).run(scope, place)`. A slot marked `*` takes
a list, and one marked `?` may be left out. A gradient op `<type>_grad` has its op's inputs and
attributes and `<output>@GRAD`, and writes `<input>@GRAD`."""


def describe(type: str, schema: _native.OpSchema) -> Iterator[str]:
    yield f"\n## {type}\n\n{schema.doc}{'' if schema.has_gradient else ' It has no gradient.'}\n"
    yield "| name | is | |\n|---|---|---|"
    for role, slots in (("input", schema.inputs), ("output", schema.outputs)):
        for slot in slots:
            marks = "*" * slot.is_list + "?" * slot.optional
            yield f"| `{slot.name}{marks}` | {role} | {slot.doc} |"
    for attr in schema.attrs:
        yield f"| `{attr.name}` | `{attr.default}` | {attr.doc} |"


print(INTRODUCTION)
for type in _native.op_types():
    schema = _native.schema(type)
    if not (schema.is_gradient or schema.internal):
        print(*describe(type, schema), sep="\n")
