"""Arithmetic, conversions, comparisons, warp collectives and atomics, one spelling a probe.

In a template, `(a|b)` lists alternatives and `<T>` repeats the choice made in `(T=a|b)`. Operands
are kinds of value, such as `$f32`; `=$f32` is a result, and `&$f32` the address of a value that is
a result as well.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from probing.chips import Feature
from probing.numbers import FORMATS, Reals, pack
from probing.operands import THREADS, get_size, make_operand
from probing.probe import Probe, Tolerance, load_registers, registers

_R, _RI = "(rn|rz|rm|rp)", "(rni|rzi|rmi|rpi)"
_INT = "(s|u)(N=16|32|64)"
_HALF = "(T=f16|f16x2)"
_BRAIN = "(T=bf16|bf16x2)"
_ORDER = "(eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan)"

_INTEGERS = f"""
(add|sub|mul.lo|mul.hi|div|rem|min|max).{_INT} =$b<N>, $b<N>, $b<N>
(mad.lo|mad.hi|sad).{_INT} =$b<N>, $b<N>, $b<N>, $b<N>
(add.sat.s32|sub.sat.s32|min.relu.s32|max.relu.s32|min.relu.s16x2) =$b32, $b32, $b32
(add|min|max).(s16x2|u16x2) =$b32, $b32, $b32
mul.wide.(s|u)16 =$b32, $b16, $b16
mul.wide.(s|u)32 =$b64, $b32, $b32
mad.wide.(s|u)16 =$b32, $b16, $b16, $b32
mad.wide.(s|u)32 =$b64, $b32, $b32, $b64
mul24.(lo|hi).(s|u)32 =$b32, $b32, $b32
(mad24.lo.s32|mad24.hi.u32|mad24.hi.sat.s32|mad.hi.sat.s32) =$b32, $b32, $b32, $b32
(dp4a|dp2a.lo|dp2a.hi).(s|u)32.(s|u)32 =$b32, $b32, $b32, $b32
(abs.s|neg.s|not.b|cnot.b)(N=16|32|64) =$b<N>, $b<N>
(popc.b|clz.b|bfind.s|bfind.u|bfind.shiftamt.s|bfind.shiftamt.u)(N=32|64) =$b32, $b<N>
brev.b(N=32|64) =$b<N>, $b<N>
(shl.b|shr.s|shr.u)(N=16|32|64) =$b<N>, $b<N>, $amount
shf.(l|r).(wrap|clamp).b32 =$b32, $b32, $b32, $amount
bfe.(s|u)(N=32|64) =$b<N>, $b<N>, $amount, $amount
bfi.b(N=32|64) =$b<N>, $b<N>, $b<N>, $amount, $amount
szext.(wrap|clamp).(s|u)32 =$b32, $b32, $amount
bmsk.(wrap|clamp).b32 =$b32, $amount, $amount
fns.b32 =$b32, $b32, $lane, (-2|-1|0|1|3)
prmt.b32(|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16) =$b32, $b32, $b32, $b32
lop3.b32 =$b32, $b32, $b32, $b32, (0x96|0xCA|0x1B)
lop3.(or|and).b32 =$b32|=$pred, $b32, $b32, $b32, 0x80, $pred
(O=add|sub).cc.(T=u|s)(N=32|64) =$b<N>, $b<N>, $b<N>; <O>c.<T><N> =$b<N>, 5, 3
mad.(lo|hi).cc.(T=u|s)(N=32|64) =$b<N>, $b<N>, $b<N>, $b<N>; madc.hi.<T><N> =$b<N>, 5, 3, 1
(vadd2|vsub2|vavrg2|vabsdiff2|vmin2|vmax2).(T=s32|u32).<T>.<T>(|.sat|.add) =$b32, $b32, $b32, $b32
(vadd4|vsub4|vavrg4|vabsdiff4|vmin4|vmax4).(T=s32|u32).<T>.<T>(|.sat|.add) =$b32, $b32, $b32, $b32
(vset2|vset4).(T=s32|u32).<T>.(eq|lt|ge)(|.add) =$b32, $b32, $b32, $b32
"""

_FLOATS = f"""
(add|mul|div).{_R}(|.ftz).f32 =$f32, $f32, $f32
(add|sub|mul).rn(.sat|.ftz.sat).f32 =$f32, $f32, $f32
sub.(rn|rm).(T=f32|f64) =$<T>, $<T>, $<T>
(add|mul|div).{_R}.f64 =$f64, $f64, $f64
fma.{_R}(|.ftz|.sat).f32 =$f32, $f32, $f32, $f32
fma.{_R}.f64 =$f64, $f64, $f64, $f64
mad.rn.(T=f32|f64) =$<T>, $<T>, $<T>, $<T>
(rcp|sqrt).{_R}(|.ftz).f32 =$f32, $f32
(rcp|sqrt).{_R}.f64 =$f64, $f64
(abs|neg).(T=f32|f64|f16|f16x2|bf16|bf16x2) =$<T>, $<T>
(abs|neg).ftz.(T=f32|f16|f16x2) =$<T>, $<T>
(min|max)(|.NaN)(|.xorsign.abs).(T=f32|f16|f16x2|bf16|bf16x2) =$<T>, $<T>, $<T>
(min|max).ftz.(T=f32|f16) =$<T>, $<T>, $<T>
(min|max).f64 =$f64, $f64, $f64
copysign.(T=f32|f64) =$<T>, $<T>, $<T>
testp.(finite|infinite|number|notanumber|normal|subnormal).(T=f32|f64) =$pred, $<T>
(add|sub|mul).rn(|.ftz|.sat).{_HALF} =$<T>, $<T>, $<T>
(add|sub|mul).rn.{_BRAIN} =$<T>, $<T>, $<T>
fma.rn(|.ftz|.sat|.relu).{_HALF} =$<T>, $<T>, $<T>, $<T>
fma.rn(|.relu).{_BRAIN} =$<T>, $<T>, $<T>, $<T>
"""

_COMPARISONS = f"""
setp.{_ORDER}.(T=f32|f64|f16|bf16) =$pred, $<T>, $<T>
setp.(eq|ltu).ftz.(T=f32|f16) =$pred, $<T>, $<T>
setp.(lt|geu).(T=f16x2|bf16x2) =$pred|=$pred, $<T>, $<T>
setp.(eq|lt|ge).{_INT} =$pred, $b<N>, $b<N>
setp.(lo|ls|hi|hs).u32 =$pred, $b32, $b32
setp.le.(and|or|xor).s32 =$pred|=$pred, $b32, $b32, (|!)$pred
set.(lt|neu).(u32|s32|f32).(T=f32|f64) =$b32, $<T>, $<T>
set.gt.and.(u32|f32).s32 =$b32, $b32, $b32, $pred
set.lt.(f16|u16).f16 =$b16, $f16, $f16
set.lt.(f16|bf16).f32 =$b16, $f32, $f32
set.geu.(u32|f16x2).f16x2 =$b32, $f16x2, $f16x2
set.geu.(u32|bf16x2).bf16x2 =$b32, $bf16x2, $bf16x2
slct(|.ftz).b32.f32 =$b32, 1, 2, $f32
slct.b32.s32 =$b32, 1, 2, $b32
"""

_CONVERSIONS = f"""
cvt.{_RI}.(s|u)(N=16|32|64).(T=f32|f64) =$b<N>, $<T>
cvt.(rni|rzi).(s|u)(N=16|32|64).(T=f16|bf16) =$b<N>, $<T>
cvt.(rni|rzi).(s|u)8.(T=f16|f32|f64) =$b32, $<T>
cvt.(rmi|rpi).ftz.s32.f32 =$b32, $f32
cvt.{_R}.(T=f16|bf16|f32).(s|u)(N=32|64) =$<T>, $b<N>
cvt.{_R}.f64.(s|u)64 =$f64, $b64
cvt.rn.(T=f16|f32|f64).(s8|u8|s16|u16) =$<T>, $b16
cvt(|.sat).(s|u)(8|16).(s|u)32 =$b32, $b32
cvt(|.sat).(s|u)32.(s|u)64 =$b32, $b64
cvt.(s|u)64.(s|u)(8|16|32) =$b64, $b32
cvt.sat.(s32.u32|u32.s32|u32.s16) =$b32, $b32
cvt.{_RI}.(T=f16|bf16|f32|f64).<T> =$<T>, $<T>
cvt(.ftz|.sat|.rni.ftz|.rpi.ftz|.rni.sat|).f32.f32 =$f32, $f32
cvt.sat.(T=f16|f64).<T> =$<T>, $<T>
cvt.{_R}.(T=f16|bf16).(S=f32|f64) =$<T>, $<S>
cvt.{_R}(|.ftz|.sat).f32.f64 =$f32, $f64
cvt.(rn|rp)(.ftz|.sat).f16.f32 =$f16, $f32
cvt.(T=f32|f64).(S=f16|bf16) =$<T>, $<S>
cvt(|.ftz).f64.f32 =$f64, $f32
cvt.ftz.f32.bf16 =$f32, $bf16
cvt.rn.f16.bf16 =$f16, $bf16
cvt.rn.bf16.f16 =$bf16, $f16
cvt.(rn|rz)(.relu|.satfinite|.relu.satfinite).(T=f16|bf16).f32 =$<T>, $f32
cvt.(rn|rz)(|.relu|.satfinite).(T=f16x2|bf16x2).f32 =$<T>, $f32, $f32
cvt.(rna|rna.satfinite|rn|rz|rn.relu).tf32.f32 =$b32, $f32
cvt.rn.satfinite(|.relu).(e4m3x2|e5m2x2).f32 =$b16, $f32, 0f3F800000
cvt.rn.satfinite(|.relu).(e4m3x2|e5m2x2).f16x2 =$b16, $f16x2
cvt.rn(|.relu).f16x2.(e4m3x2|e5m2x2) =$f16x2, $b16
cvt.pack.sat.(s16|u16).s32 =$b32, $b32, $b32
cvt.pack.sat.(s8|u8|s4|u2).s32.b32 =$b32, $b32, $b32, $b32
"""

_COLLECTIVES = """
shfl.sync.(up|down|bfly|idx).b32 =$b32|=$pred, %t, $amount, $clamp, -1
vote.sync.(all|any|uni).pred =$pred, (|!)$pred, -1
setp.eq.u32 %p7, $few, 0; vote.sync.(all|any|uni).pred =$pred, (|!)%p7, -1
vote.sync.ballot.b32 =$b32, (|!)$pred, -1
match.any.sync.b32 =$b32, $few, -1
match.any.sync.b64 =$b32, $b64, -1
match.all.sync.b32 =$b32|=$pred, $few, -1
redux.sync.(add|min|max).(s|u)32 =$b32, $b32, -1
redux.sync.(and|or|xor).b32 =$b32, $b32, -1
"""

_ATOMICS = """
atom.(global|shared).(add.u|min.s|max.u|exch.b)(N=32|64) =$b<N>, &$b<N>, $b<N>
red.(global|shared).(min.u|max.s|and.b|or.b|xor.b)(N=32|64) &$b<N>, $b<N>
atom.(global|shared).(inc|dec).u32 =$b32, &$b32, $b32
atom.(global|shared).cas.b(N=16|32|64) =$b<N>, &$b<N>, $b<N>, $b<N>
atom.(global|shared).add.(T=f32|f64) =$<T>, &$<T>, $<T>
red.(global|shared).add.(T=f32|f64) &$<T>, $<T>
red.(global|shared).add.noftz.(T=f16|f16x2|bf16|bf16x2) &$<T>, $<T>
mov.b32 {%h6, %h7}, $(T=f16|bf16)x2; red.global.(add|min|max).noftz.v2.<T> &$<T>x2, {%h6, %h7}
"""

_BLACKWELL = {
    Feature.BLACKWELL: f"""
(add|sub)(|.rz|.rm|.rp|.sat).f32.(T=f16|bf16) =$f32, $<T>, $f32
fma.{_R}.f32.(T=f16|bf16) =$f32, $<T>, $<T>, $f32
(add|sub|mul)(|.rn|.rm|.rn.ftz).f32x2 =$f32x2, $f32x2, $f32x2
fma.(rn|rm|rn.ftz).f32x2 =$f32x2, $f32x2, $f32x2, $f32x2
""",
    Feature.PTX_88: "(min|max)(|.NaN).f32 =$f32, $f32, $f32, $f32",
}

# The ISA's bounds: relative, absolute, and in units in the last place. The emulator rounds an
# exact result, for which `_approximate` allows half a unit more.
_APPROXIMATIONS = {
    "rcp.approx(|.ftz).f32 =$f32, $f32": (0, 0, 1),
    "div.(approx|full)(|.ftz).f32 =$f32, $f32, $f32": (0, 0, 2),
    "sqrt.approx(|.ftz).f32 =$f32, $f32": (2**-23, 0, 0),
    "rsqrt.approx(|.ftz).f32 =$f32, $f32": (2**-22.9, 0, 0),
    "ex2.approx(|.ftz).f32 =$f32, $f32": (0, 0, 2),
    "lg2.approx(|.ftz).f32 =$f32, $f32": (2**-22, 2**-22, 0),
    "(sin|cos).approx(|.ftz).f32 =$f32, $angle": (0, 2**-20.5, 0),
    "tanh.approx.f32 =$f32, $f32": (2**-11, 0, 0),
    f"tanh.approx.{_HALF} =$<T>, $<T>": (0, 2**-10.987, 0),
    f"tanh.approx.{_BRAIN} =$<T>, $<T>": (0, 2**-8, 0),
    f"ex2.approx.{_HALF} =$<T>, $<T>": (2**-9.9, 0, 0),
    f"ex2.approx.ftz.{_BRAIN} =$<T>, $<T>": (2**-7, 0, 0),
    # These two read and write only the 20 high bits of the fraction.
    "(rcp|rsqrt).approx.ftz.f64 =$f64, $f64": (2**-19, 0, 0),
    "rsqrt.approx.f64 =$f64, $f64": (0, 0, 1),
}


def _expand(template: str) -> Iterator[str]:
    parts = re.split(r"\(([^()]*)\)", template)
    groups = [re.findall(r"(?:([A-Z])=)?(.*)", group)[0] for group in parts[1::2]]
    for choices in itertools.product(*(options.split("|") for _, options in groups)):
        parts[1::2] = choices
        text = "".join(parts)
        for (name, _), choice in zip(groups, choices, strict=True):
            text = text.replace(f"<{name}>", choice)
        yield text


def _make_probe(text: str, tolerance: Tolerance | None = None) -> Probe:
    """Operand i of thread t is element t of array i of the input, or of the output."""
    operands = re.findall(r"([=&]?)\$(\w+)", text)
    sources = sum(role != "=" for role, _ in operands)
    before, after, data, output, names, position = "", "", b"", b"", [], 0
    for index, (role, kind) in enumerate(operands):
        size = get_size(kind)
        register = f"%{'hr.d'[size // 2 - 1]}{index}"
        names.append(f"%p{index}" if kind == "pred" else register)
        values = bytes(THREADS * size)
        if role != "=":
            values = pack(make_operand(kind, position, sources), size)
            position += 1
        if not role:
            before += f"mad.wide.u32 %at, %t, {size}, %in;\n"
            before += f"ld.global.b{8 * size} {register}, [%at+{len(data)}];\n"
            before += f"setp.ne.u32 %p{index}, {register}, 0;\n" * (kind == "pred")
            data += values
            continue
        before += f"mad.wide.u32 %d{16 + index}, %t, {size}, %out;\n"
        place = f"[%d{16 + index}+{len(output)}]"
        output += values
        if role == "&" and ".shared" not in text:
            names[-1] = place
            continue
        if role == "&":
            names[-1] = "[%r16]"
            before += f"ld.global.b{8 * size} {register}, {place};\n"
            before += f"mad.lo.u32 %r16, %t, 8, %smem;\nst.shared.b{8 * size} [%r16], {register};\n"
            after += f"ld.shared.b{8 * size} {register}, [%r16];\n"
        after += f"selp.u32 {register}, 1, 0, %p{index};\n" * (kind == "pred")
        after += f"st.global.b{8 * size} {place}, {register};\n"
    code = re.sub(r"[=&]?\$\w+", lambda _: names.pop(0), text)
    word = next(get_size(kind.removesuffix("x2")) for role, kind in operands if role)
    name = text.replace("$", "")
    body = f"{before}{code};\n{after}"
    return Probe(name, body, data, output, threads=THREADS, word=word, tolerance=tolerance)


def _approximate(text: str, relative: float, absolute: float, units: int) -> Probe:
    type = re.findall(r"=\$(\w+)", text)[0].removesuffix("x2")

    def bound(values: Reals) -> Reals:
        stated = (relative * abs(values)).clip(absolute)
        # The ISA gives ex2.f16 only a relative bound, which neither neighbour of a subnormal
        # result need meet. Which of the two is chosen is not compared.
        is_open = text.startswith("ex2.approx.f16") & (abs(values) < 2**-14)
        unit = FORMATS[type].get_ulp(values)
        return np.where(is_open, unit, stated + (units + 0.5) * unit)

    return _make_probe(text, Tolerance(type, bound))


def make_vector_reductions() -> Iterator[Probe]:
    data, output = (pack(make_operand("f32", position, 2), 4) for position in range(2))
    for width in (2, 4):
        name = f"red.relaxed.gpu.global.add.v{width}.f32"
        body = f"""{load_registers(0, width)}mad.wide.u32 %at, %t, {4 * width}, %out;
{name} [%at], {registers(0, width)};
"""
        yield Probe(name, body, data, output, threads=THREADS // width)


def make_blackwell_probes() -> Iterator[Probe]:
    for feature, templates in _BLACKWELL.items():
        for template in templates.strip().splitlines():
            yield from (replace(_make_probe(text), needs=feature) for text in _expand(template))


def make_probes() -> Iterator[Probe]:
    for templates in (_INTEGERS, _FLOATS, _COMPARISONS, _CONVERSIONS, _COLLECTIVES, _ATOMICS):
        for template in templates.strip().splitlines():
            yield from map(_make_probe, _expand(template))
    for template, bounds in _APPROXIMATIONS.items():
        yield from (_approximate(text, *bounds) for text in _expand(template))
