"""A seeded generator of small programs in the language, each with its meaning in NumPy.

A program is the text of a module with a kernel `program`, its `arguments`, and a function
`reference` that does the same to NumPy arrays. The data are small integers, so results are exact.

    python test/python/language/programs.py SEED [ARCH | tile_algebra | mma_chain]
"""

import random
import sys
import textwrap
from functools import partial

from tile_programs import SOURCE_EXTENT, MmaChain, TileAlgebra

HEADER = """\
import ml_dtypes
import numpy as np
import truchet as tr

TYPES = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "i8": np.int8,
    "i32": np.int32, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2,
}
random = np.random.default_rng(0)


def data(dtype, *shape, by_columns=False):
    '''Padded so that TMA can address it.'''
    shape = shape[::-1] if by_columns else shape
    padded = random.integers(-2, 3, (*shape[:-1], shape[-1] + -shape[-1] % 16))
    array = padded.astype(np.float32).astype(TYPES[dtype])[..., : shape[-1]]
    return array.T if by_columns else array
"""
BYTES = {"f16": 2, "bf16": 2, "f32": 4, "i8": 1, "i32": 4, "e4m3": 1, "e5m2": 1}
TRIPS = (0, 1, 2, 3, 5)


def block(head, *lines):
    """A statement and its body, from which empty lines and None are left out."""
    return head + "\n" + textwrap.indent("\n".join(filter(None, lines)), "    ")


def module(parameters, kernel, reference, arguments):
    parts = [
        HEADER,
        block(f"@tr.kernel\ndef program({parameters}):", *kernel),
        block(f"def reference({parameters}):", *reference),
        f"arguments = [{', '.join(arguments)}]",
    ]
    return "\n\n\n".join(parts) + "\n"


def straddles(columns):
    """Whether two warpgroups' halves may straddle a swizzle's rows, so that a store is refused."""
    return columns.bit_count() > 1


def gemm(rng, halves_columns=False):
    """A producer and one or more consumers, with every choice that a GEMM's author has."""
    pick, maybe = rng.choice, lambda chance=0.5: rng.random() < chance
    dtype = pick(["f16", "bf16", "f16", "e4m3", "e5m2"])
    wide = BYTES[dtype] == 2
    a_by_columns, b_by_columns = (wide and maybe() for _ in "ab")
    copies, warps = pick([(1, 4), (1, 4), (1, 8), (2, 4), (3, 4)])
    splits_n = warps == 8 and maybe(0.3)
    rows = 64 if splits_n else 16 * warps * pick([1, 1, 2] if copies < 3 else [1])
    bm, bk = rows * copies, pick([16, 32, 64, 128] if wide else [32, 64, 128])
    bn = pick([32, 64, 96, 128] if b_by_columns or splits_n else [16, 32, 48, 64, 80, 112, 128])
    result = pick(["f32", "f16"])
    epilogue = pick(["direct", "buffer", "ring"])
    if (splits_n or (warps == 8 and halves_columns)) and straddles(bn):
        epilogue = "direct"
    room = 200_000 - (epilogue != "direct") * bm * bn * BYTES[result]
    bk = bk if (bm + bn) * bk * BYTES[dtype] <= room else 32
    stages = min(rng.randint(1, 4), room // ((bm + bn) * bk * BYTES[dtype]))
    cluster = pick([(1, 1), (1, 1), (2, 1), (1, 2), (2, 2)])
    a_in_registers = maybe(0.3)
    lag = rng.randint(0, min(stages - 1, 2))
    two_rings, persistent, turns = maybe(0.3), maybe(0.7), copies > 1 and maybe()
    biased, masked, centred = maybe(0.3), maybe(0.3), not splits_n and maybe(0.3)
    trips = pick(TRIPS)
    m = pick([bm, 2 * bm, 3 * bm - 24, 5 * bm - 1, 9])
    n = pick([bn, 2 * bn, 3 * bn - 8])
    k = max(trips, 1) * bk - pick([0, 0, 7])
    may_transpose = epilogue == "direct" or m % 8 == 0  # TMA stores whole 16 bytes of a row.

    def for_tiles(*body):
        return block("for m, n in work:", *body) if persistent else "\n".join(filter(None, body))

    def fetch(name, index, axis):
        multicast = f", multicast={axis}" if cluster[axis] > 1 and maybe(0.8) else ""
        return f"tr.copy({name}[{index}, k], s{name}.{name}{multicast})"

    def hold(method, a_lines, b_lines):
        if not two_rings:
            return block(f"with ring.{method} as sa:", "sb = sa", *a_lines, *b_lines)
        inner = block(f"with other.{method} as sb:", *b_lines)
        return block(f"with ring.{method} as sa:", *a_lines, inner)

    mine = f"sa.a.tiled({rows}, {bk})[me, 0]"
    multiply = f"tr.mma({f'tr.load({mine})' if a_in_registers else mine}, sb.b.T, acc)"
    multiply = block("with tr.turn():", multiply) if turns else multiply
    part = f"c[m * {copies} + me, n]"
    store = {
        "direct": f"tr.copy(y, {part})",
        "buffer": f"mine = out.tiled({rows}, {bn})[me, 0]\ntr.copy(y, mine)\ntr.copy(mine, {part})",
        "ring": block("with done.produce() as s:", f"s.c.tiled({rows}, {bn})[me, 0] = y"),
    }
    stores = block("with done.consume() as s:", "tr.copy(s.c, tiles[m, n])")
    roles = [
        block(
            f'with tr.role("load", warps={pick([1, 1, 2, 4])}):',
            for_tiles(
                block(
                    "for k in range(trips):",
                    hold("produce()", [fetch("a", "m", 1)], [fetch("b", "n", 0)]),
                )
            ),
        ),
        block(
            f'with tr.role("math", warps={warps}, copies={copies}) as me:',
            for_tiles(
                f"acc = tr.accumulator(tr.f32, ({rows}, {bn}))",
                block("for k in range(trips):", hold(f"consume(lag={lag})", [], [multiply])),
                "y = acc - acc.max(1)[:, None]" if centred else "y = acc[:]",
                biased and f"y += tr.load(bias.tiled({bn})[n])",
                masked and "i, j = tr.coords(y)",
                masked and f"y = tr.where(m * {bm} + me * {rows} + i > n * {bn} + j, y, -1)",
                "y = y.to(c.dtype)",
                store[epilogue],
            ),
        ),
        epilogue == "ring" and block('with tr.role("store", warps=1):', for_tiles(stores)),
    ]
    rng.shuffle(roles)
    kernel = [
        f"a, b = a.tiled({bm}, {bk}), b.tiled({bn}, {bk})",
        f"tiles, c = c.tiled({bm}, {bn}), c.tiled({rows}, {bn})",
        f"work = tr.persistent(tiles.grid, cluster={cluster}, group={pick([1, 2, 8])})"
        if persistent
        else f"m, n = tr.grid(tiles.grid, cluster={cluster})",
        f"ring, other = tr.ring({stages}, a=a.tile), tr.ring({stages}, b=b.tile)"
        if two_rings
        else f"ring = tr.ring({stages}, a=a.tile, b=b.tile)",
        epilogue == "buffer" and "out = tr.shared(tiles.tile)",
        epilogue == "ring" and "done = tr.ring(1, c=tiles.tile)",
        *roles,
    ]
    reference = [
        f"a, b = (x[:, : trips * {bk}].astype(np.float64) for x in (a, b))",
        f"y = np.pad(a @ b.T, [(0, 0), (0, {-n % bn})]).reshape({m}, -1, {bn})",
        centred and "y -= y.max(2, keepdims=True)",
        f"y = y.reshape({m}, -1)[:, :{n}]",
        biased and "y += bias",
        masked and "y = np.where(np.greater(*np.indices(y.shape)), y, -1)",
        "c[:] = y",
    ]
    arguments = [
        f'data("{dtype}", {m}, {k}, by_columns={a_by_columns})',
        f'data("{dtype}", {n}, {k}, by_columns={b_by_columns})',
        f'data("f32", {n})',
        f'data("{result}", {m}, {n}, by_columns={maybe(0.2) and may_transpose})',
        str(trips),
    ]
    return module("a, b, bias, c, trips", kernel, reference, arguments)


def tensor_memory(rng):
    """One warp multiplies into a ring in tensor memory, for one CTA or for a pair."""
    pick, maybe = rng.choice, lambda chance=0.5: rng.random() < chance
    dtype = pick(["f16", "bf16", "f16", "e4m3", "e5m2"])
    wide = BYTES[dtype] == 2
    a_by_columns, b_by_columns = (wide and maybe(0.3) for _ in "ab")
    pair = maybe(0.6)
    bm, bk = 128, pick([16, 32, 64] if wide else [32, 64, 128])
    bn = pick([32, 64, 96, 128, 192, 256])
    share = bn // 2 if pair else bn
    cluster = pick([(2, 1), (2, 1), (2, 2)] if pair else [(1, 1), (1, 1), (2, 1), (1, 2)])
    stages, sums = rng.randint(1, 4), rng.randint(1, min(512 // bn, 3))
    order = pick(["grid", "fixed", *["stolen"] * 3 * (cluster[1] == 1)])
    thief = pick(["load", "load", "epilogue"]) if order == "stolen" else None
    copies, warps = pick([(1, 4), (1, 4), (1, 8)] + [(2, 4)] * (thief != "epilogue"))
    strips = pick([1, 2] if bn // copies % 32 == 0 else [1])
    width = bn // copies // strips
    result, staged = pick(["f32", "f16"]), width <= 64 and maybe()
    staged = staged and not (warps == 8 and straddles(width))
    biased, two_rings, lag = maybe(0.3), maybe(0.3), rng.randint(0, min(stages - 1, 1))
    trips = pick(TRIPS[1:])
    m = pick([bm, 2 * bm, 3 * bm - 24, 9 * bm - 1, 9])
    n = pick([bn, 2 * bn, 3 * bn - 8])
    k = trips * bk - pick([0, 0, 7])
    may_transpose = not staged or m % 8 == 0

    def for_tiles(*body):
        return "\n".join(body) if order == "grid" else block("for m, n in work:", *body)

    def fetch(name, index, axis):
        shares = cluster[axis] > 1 and not pair and maybe()
        return f"tr.copy({name}[{index}, k], s{name}.{name}{f', multicast={axis}' * shares})"

    def for_steps(method, a_lines, b_lines):
        second = (
            [block(f"with other.{method} as sb:", b_lines)] if two_rings else ["sb = sa", b_lines]
        )
        return block(
            "for k in range(trips):", block(f"with ring.{method} as sa:", a_lines, *second)
        )

    loads = fetch("a", "m", 1), fetch("b", "2 * n + m % 2" if pair else "n", 0)
    multiply = "tr.mma(sa.a, sb.b.T, held.acc, accumulate=k > 0)"
    strip = block(
        f"for j in range({strips}):",
        f"column = (n * {copies} + me) * {strips} + j",
        f"y = tr.load(held.acc.tiled({bm}, {width})[0, me * {strips} + j])",
        biased and f"y += tr.load(bias.tiled({width})[column])",
        f"tr.copy(y.to(c.dtype), {'out[me]' if staged else 'c[m, column]'})",
        staged and "tr.copy(out[me], c[m, column])",
    )
    roles = [
        block(
            f'with tr.role("load", warps={pick([1, 1, 2])}):',
            for_tiles(for_steps("produce()", *loads)),
        ),
        block(
            f'with tr.role("mma", warps={pick([1, 1, 4])}, pair={pair}):',
            for_tiles(
                block(
                    "with sums.produce() as held:", for_steps(f"consume(lag={lag})", "", multiply)
                )
            ),
        ),
        block(
            f'with tr.role("epilogue", warps={warps}, copies={copies}) as me:',
            for_tiles(block("with sums.consume() as held:", strip)),
        ),
    ]
    rng.shuffle(roles)
    kernel = [
        f"grid = c.tiled({bm}, {bn}).grid",
        f"a, b, c = a.tiled({bm}, {bk}), b.tiled({share}, {bk}), c.tiled({bm}, {width})",
        f"m, n = tr.grid(grid, cluster={cluster})"
        if order == "grid"
        else f"work = tr.persistent(grid, cluster={cluster}, group={pick([1, 2, 8])}, "
        f"order={'stolen' if thief else 'static'!r}, fetched_by={thief!r})",
        f"ring, other = tr.ring({stages}, a=a.tile), tr.ring({stages}, b=b.tile)"
        if two_rings
        else f"ring = tr.ring({stages}, a=a.tile, b=b.tile)",
        f"sums = tr.ring({sums}, acc=tr.tile(tr.f32, {bm}, {bn}).in_tensor_memory())",
        staged and f"out = tr.shared(tr.tile(c.tile.dtype, {copies}, {bm}, {width}))",
        *roles,
    ]
    reference = [f"c[:] = np.float64(a) @ np.float64(b).T{' + bias' * biased}"]
    arguments = [
        f'data("{dtype}", {m}, {k}, by_columns={a_by_columns})',
        f'data("{dtype}", {n}, {k}, by_columns={b_by_columns})',
        f'data("f32", {n})',
        f'data("{result}", {m}, {n}, by_columns={maybe(0.2) and may_transpose})',
        str(trips),
    ]
    return module("a, b, bias, c, trips", kernel, reference, arguments)


def relay(rng):
    """Tiles go round a ring of two to four holders, each of which changes them its own way."""
    pick = rng.choice
    dtype = pick(["f16", "f32", "i8", "i32"])
    rows, columns = pick([16, 32, 64]), pick([16, 32, 48, 64, 128])
    stages, trips, ctas = rng.randint(1, 4), pick(TRIPS), pick([1, 2, 3])
    path = [f"holder{i}" for i in range(rng.randint(2, 4))]
    roles, reference = [], []
    for place, name in enumerate(path):
        copies, warps = pick([(1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (2, 4), (1, 8)])
        size = rows // copies
        there = f"[(block * trips + i) * {copies} + me, 0]"
        mine = f"stage.x.tiled({size}, {columns})[me, 0]"
        if place == 0:
            source = f"x.tiled({size}, {columns}){there}"
            work = pick([f"tr.copy({source}, mine)", f"mine[...] = tr.load({source})"])
            if "tr.load" in work and rng.random() < 0.4:
                work += "\nmine[...] = -tr.load(mine)"
                reference.append("x = -x")
        elif place == len(path) - 1:
            target = f"out.tiled({size}, {columns}){there}"
            work = pick([f"tr.copy(mine, {target})", f"{target} = tr.load(mine)"])
        elif rng.random() < 0.5:
            work = f"mine[...] = tr.load(mine) * 2 + {place}"
            reference.append(f"x = x * 2 + {place}")
        else:
            half = size // 2
            work = (
                f"top, bottom = tr.load(mine[:{half}]), tr.load(mine[{half}:])\n"
                f"mine[:{half}], mine[{half}:] = bottom, top"
            )
            reference.append(f"x = x.reshape(-1, 2, {half}, {columns})[:, ::-1].reshape(x.shape)")
        lag = rng.randint(0, 1) if stages == 4 else 0
        take = f"ring.consume(lag={lag})" if place else "ring.produce()"
        if rng.random() < 0.5:
            body = block(f"with {take} as stage:", f"mine = {mine}", work)
        else:
            body = f"stage = {take}\nmine = {mine}\n{work}\nstage.release()"
        head = f'with tr.role("{name}", warps={warps}, copies={copies}) as me:'
        roles.append(block(head, block("for i in range(trips):", body)))
    rng.shuffle(roles)
    kernel = [
        f"block = tr.grid({ctas})",
        f"ring = tr.ring({stages}, path={tuple(path)}, x=tr.tile(x.dtype, {rows}, {columns}))",
        *roles,
    ]
    reference.append(f"out[: {ctas * rows} * trips] = x[: {ctas * rows} * trips]")
    array = f'data("{dtype}", {ctas * rows * max(trips, 1)}, {columns})'
    return module("x, out, trips", kernel, reference, [array, array, str(trips)])


class Statements:
    """Random statements for one role, each as a pair: in the language and in NumPy."""

    def __init__(self, rng):
        self.rng = rng
        self.kinds = [self.tma, self.tma, self.threads, self.threads, self.mma, self.registers]

    def buffer(self):
        return f"s{self.rng.randrange(3)}"

    def matrix(self, counters):
        return f"g[{self.rng.choice(['0', '1', '2', *(f'{i} % 3' for i in counters)])}]"

    def parts(self):
        halves = [[":32", "32:"], [":, :32", ":, 32:"], [":"], [":"], [":"]]
        return [f"[{half}]" for half in self.rng.choices(self.rng.choice(halves), k=2)]

    def tma(self, counters):
        ends = [
            a + b for a, b in zip((self.buffer(), self.matrix(counters)), self.parts(), strict=True)
        ]
        source, target = self.rng.sample(ends, 2)
        return f"tr.copy({source}, {target})", f"{target} = {source}"

    def threads(self, counters):
        source, target = (
            self.rng.choice([self.buffer()] * 2 + [self.matrix(counters)]) for _ in "st"
        )
        here, there = self.parts()
        source += self.rng.choice(["", ".T"]) + here
        return f"{target}{there} = -tr.load({source})", f"{target}{there} = -{source}"

    def mma(self, counters):
        a, b = (self.buffer() + self.rng.choice(["", ".T"]) for _ in "ab")
        acc = self.rng.choice(["acc0", "acc1"])
        ours = f"tr.load({a})" if self.rng.random() < 0.25 else a
        return f"tr.mma({ours}, {b}, {acc})", f"{acc} += {a}.astype(np.float32) @ {b}"

    def registers(self, counters):
        s, acc = self.buffer(), self.rng.choice(["acc0", "acc1"])
        return self.rng.choice(
            [
                (f"{s}[:] = ({acc}.to(tr.i32) % 5 - 2).to(tr.f16)", f"{s}[:] = {acc} % 5 - 2"),
                (f"{acc}[:] *= -1",) * 2,
                (f"{acc}[:] = tr.load({s}).to(tr.f32)", f"{acc}[:] = {s}"),
                (f"kept = tr.load({s})", f"kept = {s}.copy()"),
                (f"{s}[:] = kept",) * 2,
            ]
        )

    def nested(self, counters):
        rng, counter = self.rng, "ijk"[len(counters)]
        count = rng.choice(["zero", "one", "three", "three", *counters * 3])
        kind = rng.choice(["for", "for", "while", "if", "else"])
        body = self.sequence(rng.randint(1, 4), counters + [counter] * (kind in ("for", "while")))
        if kind == "for":
            return [block(f"for {counter} in range({count}):", side) for side in body]
        if kind == "while":
            head, step = f"{counter} = 0\nwhile {counter} < {count}:", f"{counter} += 1"
            return [block(head, side, step) for side in body]
        branches = [block(f"if {count} % 2 == 1:", side) for side in body]
        if kind == "if":
            return branches
        others = self.sequence(rng.randint(1, 3), counters)
        return [a + "\n" + block("else:", b) for a, b in zip(branches, others, strict=True)]

    def sequence(self, length, counters):
        kinds = self.kinds + [self.nested] * (len(counters) < 2)
        pairs = [self.rng.choice(kinds)(counters) for _ in range(length)]
        return ["\n".join(side) for side in zip(*pairs, strict=True)]


def program_order(rng):
    """One role mixes TMA, ordinary accesses and MMAs on the same storage, under control flow."""
    ours, theirs = Statements(rng).sequence(rng.randint(4, 10), [])
    layouts = ["", "", "", "swizzle=64", "swizzle=32"]
    if "[:, " not in ours:  # TMA cannot copy half a row of the widest swizzle.
        layouts.append('"(64,64):(64,1)", swizzle=128')
    kernel = [
        "g, out = g[:3, :64, :64], out[:6, :64, :64]",
        *(
            f"s{i} = tr.shared(tr.tile(tr.f16, 64, 64).with_layout({rng.choice(layouts)}))"
            for i in range(3)
        ),
        block(
            f'with tr.role("main", warps={rng.choice([4, 4, 8])}):',
            *(f"tr.copy(g[{i}], s{i})" for i in range(3)),
            "acc0, acc1 = tr.accumulator(tr.f32, (64, 64)), tr.accumulator(tr.f32, (64, 64))",
            "kept = tr.zeros((64, 64), tr.f16)",
            ours,
            block(
                "for row, x in enumerate([*map(tr.load, (s0, s1, s2)), acc0, acc1, kept]):",
                "out[row] = x.to(tr.f32)",
            ),
        ),
    ]
    reference = [
        "s0, s1, s2 = g.copy()",
        "acc0, acc1, kept = np.zeros((3, 64, 64), np.float32)",
        theirs,
        "out[:] = s0, s1, s2, acc0, acc1, kept",
    ]
    arguments = ['data("f16", 3, 64, 64)', 'data("f32", 6, 64, 64)', "0, 1, 3"]
    return module("g, out, zero, one, three", kernel, reference, arguments)


def scalars(rng):
    """Integer arithmetic under nested control flow, which is its own reference."""
    pick = rng.choice

    def value(names, depth=2):
        if depth == 0 or rng.random() < 0.25:
            return pick([*names, str(rng.randint(-4, 9))])
        a, b = (value(names, depth - 1) for _ in "ab")
        divisor = pick(["2", "3", "8", "-3", f"({b} | 1)", f"max({b}, 1)"])
        forms = [f"{a} {pick('+-*&^')} {b}"] * 2 + [f"{a} {pick(['//', '%'])} {divisor}"]
        forms += [f"{pick(['min', 'max'])}({a}, {b})", f"{a} {pick(['and', 'or'])} {b}"]
        return f"({pick([*forms, f'{a} if {condition(names)} else {b}'])})"

    def condition(names):
        a, b, c = rng.choices(names, k=3)
        return pick([f"{a} < {b}", f"{a} % 2", f"{a} <= {b} < {c}", f"not {a} or {b} // {a} > 0"])

    def statements(names, depth):
        return "\n".join(statement(names, depth) for _ in range(rng.randint(1, 3)))

    def statement(names, depth):
        kind, counter = (
            pick(["=", "=", "if", "else", "for", "while"]) if depth else "=",
            f"i{depth}",
        )
        if kind == "=":
            return f"{pick(['p', 'q', 'r', 's'])} = {value(names)} % 61 - 20"
        if kind in ("if", "else"):
            branch = block(f"if {condition(names)}:", statements(names, depth - 1))
            return branch + (kind == "else") * ("\n" + block("else:", statements(names, depth - 1)))
        body, bound = statements([*names, counter], depth - 1), f"{value(names, 1)} % 5"
        if kind == "while":
            return block(f"{counter} = {bound}\nwhile {counter} > 0:", body, f"{counter} -= 1")
        bounds = pick([bound, f"-2, {bound}, 2", f"{bound}, -3, -2", f"{bound}, 0, -1"])
        return block(f"for {counter} in range({bounds}):", body)

    # No statement reads `s`, so only its last assignment counts.
    body = ["r, s = 1, 0", *(statements(["p", "q", "r"], 3) for _ in range(2))]
    body.append("out[row, 0], out[row, 1], out[row, 2], out[row, 3] = p, q, r, s")
    role = block(
        'with tr.role("main", warps=1):', "p, q = (tr.load(x[row, i]) for i in (0, 1))", *body
    )
    reference = [block("for row, (p, q) in enumerate(x.tolist()):", *body)]
    arguments = ['data("i32", 12, 2) * 3', 'data("i32", 12, 4)']
    return module("x, out", ["row = tr.grid(x.shape[0])", role], reference, arguments)


def tile_module(statements, warps, length):
    shapes = statements.program(length)
    outputs = [f"out{index}" for index in range(len(shapes))]
    body = statements.ours
    # One warp may as well be the first of a larger role, unless it starts TMA copies.
    if warps == 1 and not statements.declarations and statements.rng.random() < 0.5:
        warps, body = 4, [block("with tr.each_warp(1):", *body)]
    role = block(f'with tr.role("main", warps={warps}):', *body)
    arguments = [
        f'data("{statements.dtype}", {SOURCE_EXTENT}, {SOURCE_EXTENT})',
        *(f'data("f32", *{shape})' for shape in shapes),
        "0, 1, 3",
    ]
    return module(
        ", ".join(["x", *outputs, "zero, one, three"]),
        [*statements.declarations, role],
        ["x = x.astype(np.float64)", *statements.theirs],
        arguments,
    )


def tile_algebra(rng):
    """Transposes, slices, joins, reshapes, reductions and scans, under control flow."""
    warps = rng.choice([4, 4, *range(1, 9)])
    extents = [8, 16, 32, 32, 64, 64, 128] + [3, 12, 24, 40, 37, 96, 100] * (rng.random() < 0.4)
    dtype = rng.choice(["f32", "f32", "f16", "bf16", "i32"])
    return tile_module(TileAlgebra(rng, dtype, warps, extents), warps, rng.randint(3, 7))


def mma_chain(rng):
    """MMAs whose operands are tiles, transposed tiles and the results of other MMAs."""
    warps = rng.choice([4, 4, 4, 8, 8, *range(1, 9)])
    return tile_module(MmaChain(rng, rng.choice(["f16", "bf16"]), warps), warps, rng.randint(2, 4))


OTHERS = (relay, program_order, scalars)
FAMILIES = {
    "sm_90a": (gemm, *OTHERS),
    # In tensor memory, two warpgroups always halve the columns.
    "sm_100a": (partial(gemm, halves_columns=True), *OTHERS, tensor_memory, tensor_memory),
}


TILE_TARGETS = ("sm_90a", "sm_100a", "sm_120a")
TILE_FAMILIES = {family.__name__: family for family in (tile_algebra, mma_chain)}


def generate(seed, arch="sm_90a"):
    families = FAMILIES[arch]
    return families[seed % len(families)](random.Random(seed))


if __name__ == "__main__":
    seed, rest = int(sys.argv[1]), sys.argv[2:]
    family = TILE_FAMILIES.get(*rest) if rest else None
    print(family(random.Random(seed)) if family else generate(seed, *rest), end="")
