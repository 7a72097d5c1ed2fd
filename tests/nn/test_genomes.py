import numpy as np
import pytest
import reference

from neat_gym import NeatGymError, Network
from neat_gym.network import Networks
from neat_gym.nn.invariants import check_genomes


@pytest.mark.parametrize(("fraction", "link_count"), [(0, 0), (0.25, 5), (1, 20)])
def test_initial_genomes_have_the_configured_fraction_of_links(fraction, link_count):
    genomes, _ = reference.create_initial_genomes(
        30, n_inputs=5, n_outputs=4, initial_links=fraction
    )
    check_genomes(genomes, recurrent=False)
    assert {len(network.links) for network in Networks(genomes)} == {link_count}


@pytest.mark.parametrize(
    ("gene_index", "field", "value", "message"),
    [
        (1, "weight", np.inf, "finite"),
        (1, "source", 77, "does not exist"),
        (1, "target", 0, "ends at an input"),
        (1, "source", 1, "same nodes"),
        (1, "source", 2, "backward"),
        (2, "innovation", 3, "duplicated"),
        (0, "depth", 0.5, "depth"),
        (0, "activation", 99, "activation"),
        (0, "source", 0, "output node"),
    ],
)
def test_invariant_violation_is_detected(gene_index, field, value, message):
    genome = Network(2, 1).genome
    genome.genes[field][gene_index] = value
    with pytest.raises(NeatGymError, match=message):
        check_genomes(genome, recurrent=False)
