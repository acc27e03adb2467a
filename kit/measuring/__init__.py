"""Microbenchmarks of the hardware's rates. kit/rates.py runs them."""
