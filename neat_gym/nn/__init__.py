"""Genome arrays, the SIMD type, the forward and backward passes, losses and Adam."""
