"""Softmax attention: forward, decoding and backward."""
