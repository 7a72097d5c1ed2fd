"""Players that search a game's tree: minimax, Monte Carlo tree search, and a champion with search.

Each algorithm is written once, against `GameTree`. It runs in a kernel on a `CompiledTree`, and as
plain Python on a `PythonTree`.
"""
