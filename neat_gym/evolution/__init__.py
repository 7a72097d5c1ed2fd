"""NEAT, CMA-ES and quality diversity, with no knowledge of envs.

`initialization.py` creates the first `EvolutionState`, and `selection.evolve_population` advances
it by one generation. `generation.py` has that step: speciation, the CMA-ES update (`weights.py`,
`cma_es.py`), and reproduction (`breeding.py`, `crossover.py`, `mutation.py`).
"""
