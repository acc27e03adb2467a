"""Reads a kernel's source, its SASS and its bundle."""

import ast
import inspect
import re
import struct
import textwrap

import truchet as tr
import xxhash


def list_definitions(*modules):
    """The kernels, functions and classes that the modules define."""
    for module in modules:
        for member in vars(module).values():
            member = member.function if isinstance(member, tr.Kernel) else member
            is_code = inspect.isfunction(member) or inspect.isclass(member)
            if is_code and member.__module__ == module.__name__:
                yield member


def count_lines(*definitions):
    """Those that are not blank, comments or docstrings."""
    count = 0
    for definition in definitions:
        source = textwrap.dedent(inspect.getsource(definition))
        lines = dict(enumerate(source.splitlines(), 1))
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                lines |= dict.fromkeys(range(node.lineno, node.end_lineno + 1), "")
        count += sum(bool(line.split("#")[0].strip()) for line in lines.values())
    return count


def find_loop(kernel, instruction):
    """The shortest loop, from label to conditional back branch, that holds `instruction`."""
    lines = re.findall(r"^(\.L_\w+):|/\*[0-9a-f]{4,}\*/\s+([^;]+);", kernel.sass, re.MULTILINE)
    code, labels, loops = [], {}, []
    for label, text in lines:
        if label:
            labels[label] = len(code)
            continue
        code.append(text)
        if (target := re.search(r"^(?:@.*\bBRA\b|BRA\.U !?UP).*(\.L_\w+)", text)) and target[
            1
        ] in labels:
            loops.append(code[labels[target[1]] :])
    return min((loop for loop in loops if any(instruction in x for x in loop)), key=len)


def replace_ptx(bundle, ptx, path):
    """Loads the bundle with other PTX, and without its cubin."""
    header = struct.Struct("<16s4Q")
    start, _, size, _, _ = header.unpack_from(bundle)
    body = bundle[header.size :][:size] + ptx.encode()
    checksum = xxhash.xxh3_64_intdigest(body)
    path.write_bytes(header.pack(start, checksum, size, len(body) - size, 0) + body)
    return tr.load_bundle(path)
