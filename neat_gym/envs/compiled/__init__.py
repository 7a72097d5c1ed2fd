"""`CompiledEnv` and `CompiledGame`, and the compiler for their rules.

The rules of an env are its methods `start`, `advance`, `observe` and `action_masks`, with all that
they call. They are scalar Python, and run both in the interpreter and compiled by Numba.

- In the interpreter: `env`, `game` and their base in `rules`; `episode_state` restores the fields.
- The compiler: `builder` drives it, and `pipeline` lists the passes that it adds to Numba's.
- `verification` compares the two forms step by step.
"""
