"""Read a prompt from a text file, or from a constant in a Python file, which is never imported."""

import ast
import textwrap
import warnings
lazy import inspect

from gate.core.errors import InputError, suggest_name
from gate.core.limits import MAX_NESTING_DEPTH
from gate.files import FileSource
from gate.formats.documents import decode_text


def read_prompt(files: FileSource, reference: str) -> str:
    """Return the prompt at `reference`, which is `path` or `path.py#NAME`."""
    path, _, name = reference.partition("#")
    text = decode_text(files.read_bytes(path), path).replace("\r\n", "\n")
    if not name and not path.endswith(".py"):
        return text
    assignments = _collect_assignments(text, path)
    if name not in assignments:
        string_names = [key for key, nodes in assignments.items() if _get_string_literal(nodes[-1]) is not None]
        cause = f"no module-level string is named '{name}'" if name else f"name the string to read: {path}#NAME"
        raise InputError(cause, suggest_name(name, string_names, "module-level strings"), path)
    value_node = assignments[name][-1]
    if len(assignments[name]) > 1:
        raise InputError(f"{name} is assigned more than once", "Assign it one string literal.", path, value_node.lineno)
    if (prompt := _get_string_literal(value_node)) is None:
        fix = "Make it a string literal, with {{name}} for each variable, or use `runner: external`."
        raise InputError(f"{name} is computed, and the gate does not run the file", fix, path, value_node.lineno)
    return prompt


def _get_string_literal(node: ast.expr, depth: int = 0) -> str | None:
    """Return the value of a string literal, which may be under calls that only remove whitespace, or None."""
    match node:
        case ast.Constant(value=str(text)):
            return text.encode(errors="replace").decode()
        case ast.Call(keywords=[]) if depth < MAX_NESTING_DEPTH:
            return _evaluate_call(node, depth + 1)
    return None


def _evaluate_call(call: ast.Call, depth: int) -> str | None:
    match call.func, call.args:
        case ast.Attribute(value=operand, attr="strip" | "lstrip" | "rstrip" as method), [] | [ast.Constant(str())]:
            text = _get_string_literal(operand, depth)
            return None if text is None else str(getattr(text, method)(*map(ast.literal_eval, call.args)))
        case ast.Name("dedent") | ast.Attribute(ast.Name("textwrap"), "dedent"), [operand]:
            return None if (text := _get_string_literal(operand, depth)) is None else textwrap.dedent(text)
        case ast.Name("cleandoc") | ast.Attribute(ast.Name("inspect"), "cleandoc"), [operand]:
            return None if (text := _get_string_literal(operand, depth)) is None else inspect.cleandoc(text)
    return None


def _collect_assignments(text: str, path: str) -> dict[str, list[ast.expr]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        fix = "Correct it, or move the prompt to a text file."
        cause = f"this Python cannot be parsed ({getattr(error, 'msg', error)})"
        raise InputError(cause, fix, path, getattr(error, "lineno", None)) from None
    assignments: dict[str, list[ast.expr]] = {}
    # Module scope includes `if` and `try` blocks, which may contain a second assignment.
    stack: list[ast.AST] = list(reversed(module.body))
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Name) and node.value:
                    assignments.setdefault(target.id, []).append(node.value)
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            stack.extend(reversed(list(ast.iter_child_nodes(node))))
    return assignments
