"""Ullage beside PyTorch: run with `make bench`."""
