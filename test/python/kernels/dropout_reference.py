"""Which weights attention's dropout keeps, in NumPy, as docs/attention-masks.md defines it."""

import numpy as np

WORD = np.uint64(2**32 - 1)


def philox(key, *counter):
    """Philox 4x32-10. The words are held in 64 bits, where their products fit."""
    a, b, c, d = np.broadcast_arrays(*(np.asarray(x, np.uint64) for x in counter))
    low, high = key % 2**32, key >> 32
    for _ in range(10):
        p, q = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (
            (q >> 32) ^ b ^ np.uint64(low),
            q & WORD,
            (p >> 32) ^ d ^ np.uint64(high),
            p & WORD,
        )
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return a, b, c, d


def draw_bytes(seed, batch, head, i, j):
    """`seed` is the pair of a seed and an offset. The others broadcast."""
    key = (int(seed[0]) + int(seed[1]) * 0x9E3779B97F4A7C15) % 2**64
    (row, down), (column, right) = [
        (x // 16 * 4 + x % 8 // 2, x % 16 // 8 * 2 + x % 2) for x in (i, j)
    ]
    words = philox(key, column, row, batch, head)
    place = np.asarray(4 * down + right, np.uint64)
    return sum((words[n % 4] >> (place + np.uint64(n // 4 * 16)) & 1) << n for n in range(8))


def find_factors(probability, seed, batch, heads, queries, keys):
    """What one sequence's weights [heads, queries, keys] are multiplied by."""
    threshold = min(round(float(np.float32(probability)) * 256), 255)
    kept = draw_bytes(seed, batch, *np.ogrid[:heads, :queries, :keys]) >= threshold
    return kept * 256 / (256 - threshold)
