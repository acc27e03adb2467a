"""Random numbers that are a function of a seed and a counter, so they need no state.

The generator is Philox 4x32-10, of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy
as 1, 2, 3" (SC 2011).
"""

from typing import overload

import truchet as tr

_WORDS = 4
_WORD_BITS = 32
_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_F32_PRECISION = 24

_Word = tr.Tile | tr.Scalar


def _get_words(x: _Word) -> list[_Word]:
    """The lowest first. Only a type of 64 bits has two."""
    return [(x >> start).to(tr.u32) for start in range(0, x.dtype.bits, _WORD_BITS)]


def _split(number: tr.Tile | tr.Int, what: str) -> list[_Word]:
    if isinstance(number, int):
        return [tr.u32(number)]
    is_held = isinstance(number, tr.Tile | tr.Scalar)
    is_integer = is_held and not number.dtype.is_float and number.dtype is not tr.i1
    tr.require(is_integer, f"{what} of Philox must be an integer, not {number!r}")
    return _get_words(number)


@overload
def philox(seed: tr.Int, *counter: tr.Int) -> tuple[tr.Scalar, ...]: ...  # type: ignore[overload-overlap]
@overload
def philox(seed: tr.Tile | tr.Int, *counter: tr.Tile | tr.Int) -> tuple[tr.Tile, ...]: ...
def philox(seed: tr.Tile | tr.Int, *counter: tr.Tile | tr.Int) -> tuple[_Word, ...]:
    """Four random `u32` for each value of the counter. Tiles broadcast.

    Args:
        seed: The key, of up to 64 bits.
        counter: Its words, the lowest first. An `i64` or a `u64` fills two of the four, and any
            other integer one. The rest are zero.
    """
    key = [*_split(tr.u64(seed) if isinstance(seed, int) else seed, "the seed"), tr.u32(0)][:2]
    words = [word for part in counter for word in _split(part, "a counter")]
    tr.require(len(words) <= _WORDS, f"Philox's counter has {_WORDS} words, not {len(words)}")
    a, b, c, d = words + [tr.u32(0)] * (_WORDS - len(words))
    for _ in range(_ROUNDS):
        # One instruction gives both halves of a wide product.
        p, q = a.to(tr.u64) * _MULTIPLIERS[0], c.to(tr.u64) * _MULTIPLIERS[1]
        (p_low, p_high), (q_low, q_high) = _get_words(p), _get_words(q)
        a, b, c, d = q_high ^ b ^ key[0], q_low, p_high ^ d ^ key[1], p_low
        key = [word + step for word, step in zip(key, _KEY_STEPS, strict=True)]
    return a, b, c, d


def uniform(seed: tr.Tile | tr.Int, *counter: tr.Tile | tr.Int) -> tr.Tile:
    """Random `f32` from 0 up to but not including 1, in steps of 2^-24.

    Each value of the counter gives four neighbours, from the four words of `philox`. So the last
    axis is four times as long as the counter's.
    """
    words = philox(seed, *counter)
    shape = words[0].shape or (1,)
    fractions = [(word >> _WORD_BITS - _F32_PRECISION).to(tr.f32) for word in words]
    groups = tr.concat([tr.full(shape, it)[..., None] for it in fractions], -1)
    return groups.reshape(*shape[:-1], -1) * 2.0**-_F32_PRECISION
