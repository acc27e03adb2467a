"""Reads a kernel's source, its SASS and its bundle."""

import ast
import inspect
import re
import struct

import truchet as tr
import xxhash


def count_lines(*modules, without=()):
    """All but blank lines, comments, docstrings, imports and the top-level names `without`."""
    count, unseen = 0, set(without)
    for module in modules:
        source = inspect.getsource(module)
        tree, lines = ast.parse(source), dict(enumerate(source.splitlines(), 1))
        left_out = [node for node in tree.body if getattr(node, "name", None) in without]
        unseen -= {node.name for node in left_out}
        for node in ast.walk(tree):
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            if is_text or isinstance(node, ast.Import | ast.ImportFrom) or node in left_out:
                first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
                lines |= dict.fromkeys(range(first, node.end_lineno + 1), "")
        count += sum(bool(line.split("#")[0].strip()) for line in lines.values())
    assert not unseen, f"nothing defines {unseen}"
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
