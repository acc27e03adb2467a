"""The bits of an f32: a sign, 8 of exponent and 23 of fraction."""

FRACTION_BITS = 23
INFINITY = 0x7F800000
"""The bits of infinity, which are also the mask of the exponent."""
MAGNITUDE = 0x7FFFFFFF
"""The mask of all but the sign. Magnitudes are ordered as these bits are, with NaN on top."""
