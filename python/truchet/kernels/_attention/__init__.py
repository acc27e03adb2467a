"""Softmax attention: forward, decoding and backward.

The names are those of the FlashAttention papers. S = Q K^T holds the scores, P their softmax, and
O = P V the output. The LSE is the logarithm of each row's sum of exponentials, and dX is the
gradient of X. A step has `bm` queries and `bn` keys, and `d` is the head dim.
"""
