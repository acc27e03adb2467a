"""Random programs of tile algebra, and chains of MMAs in Triton's style, for `programs.py`.

No layout is stated, so the compiler must find one for every tile or convert it. Each statement is
written twice: in the language, and in NumPy with `xp` for `tr`.
"""

import math
from contextlib import contextmanager
from typing import NamedTuple

SOURCE_EXTENT = 256
# Each type holds every integer up to this exactly.
EXACT = {"f16": 2**11, "bf16": 2**8, "f32": 2**20, "i32": 2**20}
WRAPPED = 3


class Term(NamedTuple):
    """An expression in both spellings, its shape, and a bound on its elements' magnitudes."""

    ours: str
    theirs: str
    shape: tuple
    bound: int

    def then(self, suffix, shape=None, bound=None):
        """With a method or a subscript that both spell alike."""
        ours, theirs = f"{self.ours}{suffix}", f"{self.theirs}{suffix}"
        return Term(ours, theirs, shape or self.shape, bound or self.bound)

    @property
    def transposed(self):
        return self.then(".T", self.shape[::-1])


def spell(pattern, *terms, shape, bound):
    ours = pattern.format(*(term.ours for term in terms), xp="tr")
    return Term(ours, pattern.format(*(term.theirs for term in terms), xp="np"), shape, bound)


def resized(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


class TileAlgebra:
    """The statements of one role, which read `x` and the numbers `zero`, `one` and `three`."""

    def __init__(self, rng, dtype, warps, extents):
        self.rng, self.dtype, self.extents = rng, dtype, extents
        self.most_elements = 1024 * warps
        self.ours, self.theirs, self.declarations = [], [], []
        self.tiles, self.depth, self.names = [], 0, 0
        self.kinds = [
            *[self.combined] * 4,
            self.permuted,
            self.sliced,
            self.stepped,
            self.joined,
            self.reshaped,
            self.reduced,
            self.centred,
            self.scanned,
            self.masked,
        ]

    def write(self, ours, theirs=None):
        self.ours.append("    " * self.depth + ours)
        self.theirs.append("    " * self.depth + (theirs or ours))

    def assign(self, term, name=None):
        self.names += 1
        name = name or f"t{self.names}"
        self.write(f"{name} = {term.ours}", f"{name} = {term.theirs}")
        return Term(name, name, term.shape, term.bound)

    def wrapped(self, term):
        ours = f"(({term.ours}).to(tr.i32) % 7 - 3).to(tr.{self.dtype})"
        return Term(ours, f"(({term.theirs}) % 7 - 3)", term.shape, WRAPPED)

    def within(self, term, bound):
        return term if term.bound <= bound else self.wrapped(term)

    def summable(self, term, axis):
        """`term`, small enough to be added up along `axis`, and the bound on such a sum."""
        term = self.within(term, EXACT[self.dtype] // term.shape[axis])
        return term, term.bound * term.shape[axis]

    def can_sum(self, term, axis):
        return WRAPPED * term.shape[axis] <= EXACT[self.dtype]

    def choose_shape(self):
        rows = self.rng.choice([n for n in self.extents if n * n <= self.most_elements])
        columns = [n for n in self.extents if rows * n <= self.most_elements]
        return rows, self.rng.choice([rows, self.rng.choice(columns)])

    def loaded(self, shape):
        if len(shape) == 1 and shape[0] <= SOURCE_EXTENT:
            view = f"x[{self.rng.randrange(8)}, :{shape[0]}]"
        elif len(shape) == 2 and max(shape) <= SOURCE_EXTENT:
            row = self.rng.randint(0, SOURCE_EXTENT - shape[0])
            source = self.rng.choice(["x", "x", "x.T"])
            view = f"{source}[{row}:{row + shape[0]}, :{shape[1]}]"
        else:
            return None
        return Term(f"tr.load({view})", view, shape, 2)

    def part(self, term, shape):
        """A slice, which more often than not starts at a multiple of its size."""
        bounds = []
        for whole, size in zip(term.shape, shape, strict=True):
            start = self.rng.randint(0, whole - size)
            start -= start % size * (self.rng.random() < 0.7)
            bounds.append(f"{start}:{start + size}")
        return term.then(f"[{', '.join(bounds)}]", shape)

    def fitting(self, shape, other_than=None):
        """A tile of this shape, made from an earlier one where that can be."""
        options = []
        for tile in self.tiles:
            if math.prod(tile.shape) == math.prod(shape) and tile.shape != shape:
                options.append(tile.then(f".reshape{shape}", shape))
            for term in (tile, tile.transposed)[: len(tile.shape)]:
                if term.shape == shape:
                    options += [term] * 2 * (term != other_than)
                elif len(term.shape) == len(shape) and all(map(int.__ge__, term.shape, shape)):
                    options.append(self.part(term, shape))
        options += filter(None, [self.loaded(shape)])
        return self.rng.choice(options) if options else other_than

    # Each of these makes a term of the tile `a`, or None if that has no suitable shape.

    def combined(self, a, axis):
        b = self.fitting(a.shape, other_than=a)
        a, b = (self.within(term, EXACT[self.dtype] // 2) for term in (a, b))
        forms = ["({0} + {1})", "({0} - {1})", "{xp}.where({1} > 0, {0}, -{0})"]
        return spell(self.rng.choice(forms), a, b, shape=a.shape, bound=a.bound + b.bound)

    def permuted(self, a, axis):
        order = self.rng.sample(range(len(a.shape)), len(a.shape))
        shape = tuple(a.shape[i] for i in order)
        return Term(f"{a.ours}.permute({order})", f"{a.theirs}.transpose({order})", shape, a.bound)

    def sliced(self, a, axis):
        extent = a.shape[axis]
        if len(a.shape) > 1 and self.rng.random() < 0.2:
            index = self.rng.randrange(extent)
            return a.then(f"[{':, ' * axis}{index}]", resized(a.shape, axis))
        size = self.rng.choice([extent // 2, extent // 2, extent // 4, self.rng.randint(1, extent)])
        return self.part(a, resized(a.shape, axis, size)) if size > 1 else None

    def stepped(self, a, axis):
        step = self.rng.choice([2, 2, 3, 4])
        if a.shape[axis] % step or a.shape[axis] == step:
            return None
        subscript = f"[{':, ' * axis}{self.rng.randrange(step)}::{step}]"
        return a.then(subscript, resized(a.shape, axis, a.shape[axis] // step))

    def joined(self, a, axis):
        extent = self.rng.choice([a.shape[axis], a.shape[axis], max(a.shape[axis] // 2, 2)])
        b = self.fitting(resized(a.shape, axis, extent))
        shape = resized(a.shape, axis, a.shape[axis] + extent)
        if not b or math.prod(shape) > self.most_elements:
            return None
        parts = self.rng.sample([a, b], 2)
        pattern = f"{{xp}}.concat([{{0}}, {{1}}], axis={axis})"
        return spell(pattern, *parts, shape=shape, bound=max(a.bound, b.bound))

    def reshaped(self, a, axis):
        shape, left = (), math.prod(a.shape)
        for _ in range(self.rng.choice([0, 1, 1, 2])):
            if factors := [n for n in range(2, left) if left % n == 0]:
                shape += (self.rng.choice(factors),)
                left //= shape[-1]
        return a.then(f".reshape{(*shape, left)}", (*shape, left))

    def reduction(self, a, axis, keepdims=False):
        method = self.rng.choice(["max", "min", *["sum"] * 2 * self.can_sum(a, axis)])
        a, bound = self.summable(a, axis) if method == "sum" else (a, a.bound)
        shape = resized(a.shape, axis, *[1] * keepdims)
        return a.then(f".{method}({axis}, keepdims={keepdims})", shape, bound)

    def reduced(self, a, axis):
        return self.reduction(a, axis) if len(a.shape) > 1 else None

    def centred(self, a, axis):
        """Less a reduction of itself or of another tile, which is broadcast."""
        b = self.reduction(self.rng.choice([a, self.fitting(a.shape, a)]), axis, keepdims=True)
        a, b = (self.within(term, EXACT[self.dtype] // 2) for term in (a, b))
        return spell("({0} - {1})", a, b, shape=a.shape, bound=a.bound + b.bound)

    def scanned(self, a, axis):
        if not self.can_sum(a, axis):
            return None
        a, bound = self.summable(a, axis)
        return a.then(f".cumsum({axis})", bound=bound)

    def masked(self, a, axis):
        places = f"{{xp}}.arange({a.shape[axis]})[:{', None' * (len(a.shape) - axis - 1)}]"
        return spell(f"{{xp}}.where({places} % 3 > 0, {{0}}, 1)", a, shape=a.shape, bound=a.bound)

    # Statements

    def choose_tile(self):
        return self.rng.choice(self.tiles + self.tiles[-2:] * 3)

    @contextmanager
    def nested(self, head):
        """What is made within is not seen afterwards."""
        self.write(head)
        self.depth, count = self.depth + 1, len(self.tiles)
        yield
        self.depth -= 1
        del self.tiles[count:]

    def control_flow(self):
        """A loop that carries a tile, or a branch that may change it."""
        carried = self.assign(self.within(self.choose_tile(), WRAPPED))._replace(bound=WRAPPED)
        self.tiles.append(carried)
        count = self.rng.choice(["zero", "one", "three", "three"])
        loop, branch = f"for _ in range({count}):", f"if {count} == 3:"
        for head in self.rng.choice([[loop], [loop], [branch], [branch, "else:"]]):
            with self.nested(head):
                self.statements(self.rng.randint(1, 2))
                last = self.tiles[-1]
                if last.shape != carried.shape:
                    last = self.combined(carried, 0)
                self.assign(self.within(last, WRAPPED), carried.ours)

    def statements(self, count):
        while count:
            if self.depth < 2 and self.rng.random() < 0.15:
                self.control_flow()
            else:
                a = self.choose_tile()
                term = self.rng.choice(self.kinds)(a, self.rng.randrange(len(a.shape)))
                if not term:
                    continue
                self.tiles.append(self.assign(term))
            count -= 1

    def program(self, length):
        """Returns the shapes of the results, which go to `out0`, `out1` and so on."""
        self.tiles.append(self.assign(self.loaded(self.choose_shape())))
        self.statements(length)
        results = self.tiles[-3:]
        for index, tile in enumerate(results):
            whole = f"out{index}[{', '.join(f':{n}' for n in tile.shape)}]"
            self.write(f"{whole} = {tile.ours}.to(tr.f32)", f"{whole} = {tile.theirs}")
        return [tile.shape for tile in results]


class MmaChain(TileAlgebra):
    """Products of tiles, of their transposes and of earlier products, with arithmetic between."""

    def __init__(self, rng, dtype, warps):
        super().__init__(rng, dtype, warps, extents=[16, 32, 64, 64, 64, 128, 48, 80])
        self.kinds = [*[self.multiplied] * 5, self.combined, self.centred, self.gated, self.masked]

    def choose_shape(self):
        rows = 64 * self.rng.choice([1, 1, 2]) if self.most_elements >= 4096 else 32
        columns = [n for n in self.extents if rows * n <= self.most_elements]
        return rows, self.rng.choice(columns)

    def staged(self, shape):
        """An operand that TMA brings to shared memory."""
        is_transposed = self.rng.random() < 0.5
        rows, columns = shape[::-1] if is_transposed else shape
        name, view = f"s{len(self.declarations)}", f"x[:{rows}, :{columns}]"
        self.declarations.append(f"{name} = tr.shared(tr.tile(x.dtype, {rows}, {columns}))")
        self.write(f"tr.copy({view}, {name})", f"{name} = {view}")
        term = Term(name, name, (rows, columns), 2)
        return term.transposed if is_transposed else term

    def operand(self, shape):
        if len(self.declarations) < 2 and self.rng.random() < 0.3:
            return self.staged(shape)
        return self.within(self.fitting(shape), WRAPPED)

    def multiplied(self, a, axis):
        a = self.within(self.rng.choice([a, a, a.transposed]), WRAPPED)
        rows, columns = a.shape
        is_left = self.rng.random() < 0.75
        kept = rows if is_left else columns
        other = self.rng.choice([n for n in self.extents if n * kept <= self.most_elements])
        if is_left:
            b = self.operand((columns, other))
        else:
            a, b = self.operand((other, rows)), a
        product = Term(
            f"tr.mma({a.ours}, {b.ours})[:]",
            f"({a.theirs} @ {b.theirs})",
            (a.shape[0], b.shape[1]),
            a.bound * b.bound * a.shape[1],
        )
        # It is reused at its own type, as the scores of attention are.
        product = self.assign(product)
        if self.rng.random() < 0.3:
            pattern = "({0} - {0}.max(1, keepdims=True))"
            product = spell(pattern, product, shape=product.shape, bound=2 * product.bound)
        return self.wrapped(product)

    def gated(self, a, axis):
        """One half times the other, as in SwiGLU."""
        if a.shape[1] % 32:
            return None
        a, half = self.assign(self.within(a, WRAPPED)), a.shape[1] // 2
        parts = self.rng.choice([(f":{half}", f"{half}:"), ("::2", "1::2")])
        pattern = f"({{0}}[:, {parts[0]}] * {{0}}[:, {parts[1]}])"
        return spell(pattern, a, shape=(a.shape[0], half), bound=a.bound**2)
