"""Compiled self-play for a `CompiledGame`: the match kernel, its backend and its evaluator."""
