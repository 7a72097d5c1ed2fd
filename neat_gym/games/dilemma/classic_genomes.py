"""The deterministic classic strategies as genomes, which can invade a population."""

from typing import NamedTuple

from neat_gym.activations.registry import get_activation_code
from neat_gym.errors import NeatGymError
from neat_gym.games.dilemma.rules import DilemmaRules
from neat_gym.nn.genomes import NODE, OUTPUT_DEPTH, GeneValues, Genomes, create_genome

_PLAYER_LAST = "my move 1 ago"
_OPPONENT_LAST = "their move 1 ago"
_OPPONENT_SECOND_LAST = "their move 2 ago"
_HIDDEN_DEPTH = 0.5
_WEIGHT_SCALE = 3.0
"""Scales all weights and biases, so that a few mutations do not change the strategy."""


class _Unit(NamedTuple):
    bias: float
    weights: dict[str, float]
    """By input name."""


# The first unit is the output for defection, and any others are tanh units that feed into it. The
# output for cooperation is 0.
_UNITS_BY_STRATEGY = {
    "always_cooperate": [_Unit(-1, {})],
    "always_defect": [_Unit(1, {})],
    "tit_for_tat": [_Unit(-0.5, {_OPPONENT_LAST: -1})],
    "suspicious_tit_for_tat": [_Unit(0.5, {_OPPONENT_LAST: -1})],
    "tit_for_two_tats": [_Unit(-1.5, {_OPPONENT_LAST: -1, _OPPONENT_SECOND_LAST: -1})],
    "grudger": [_Unit(-1, {"their_defections": 10})],
    "win_stay_lose_shift": [
        _Unit(1, {}),
        _Unit(-1, {_PLAYER_LAST: 1, _OPPONENT_LAST: -1}),
        _Unit(-1, {_PLAYER_LAST: -1, _OPPONENT_LAST: 1}),
    ],
}


def create_classic_genome(name: str, rules: DilemmaRules, output_activation: str) -> Genomes:
    """Return a genome that plays the classic strategy `name` on the observations of `rules`."""
    if name not in _UNITS_BY_STRATEGY:
        raise NeatGymError(
            f"An invader is a champion file or one of {', '.join(_UNITS_BY_STRATEGY)}, not "
            f"{name!r}. The other classics are stochastic, and a network cannot move by chance."
        )
    input_names = rules.observation_names
    cooperate_node = len(input_names)
    defect_node = cooperate_node + 1
    units = dict(enumerate([_Unit(0, {}), *_UNITS_BY_STRATEGY[name]], cooperate_node))

    node_genes = []
    links = [(node, defect_node, 1.0) for node in units if node > defect_node]
    for node, unit in units.items():
        is_hidden = node > defect_node
        depth = _HIDDEN_DEPTH if is_hidden else OUTPUT_DEPTH
        activation = get_activation_code("tanh" if is_hidden else output_activation)
        node_genes.append(GeneValues(node, NODE, node, unit.bias, depth, activation))
        for input_name, weight in unit.weights.items():
            if input_name not in input_names:
                raise NeatGymError(
                    f"{name} needs the input {input_name!r}. Increase memory, or add the feature."
                )
            links.append((input_names.index(input_name), node, weight))

    # Zero-weight links from all other inputs let weight mutation reach other strategies.
    connected_sources = {source for source, target, _ in links if target == defect_node}
    for source in range(len(input_names)):
        if source not in connected_sources:
            links.append((source, defect_node, 0.0))
    link_genes = [
        GeneValues(innovation, *link) for innovation, link in enumerate(links, max(units) + 1)
    ]
    genome = create_genome(len(input_names), 2, node_genes + link_genes)
    genome.genes["weight"] *= _WEIGHT_SCALE
    return genome
