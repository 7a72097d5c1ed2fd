import numpy as np
import pytest

from neat_gym import NeatAgent, Population
from neat_gym.evolution.novelty import compute_novelty
from neat_gym.evolution.outliers import find_inliers

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SIZE = 200
OUTLIERS = {
    "one": [[9999, 9999]],
    "moderate": [[8, -8]],
    "one axis": [[0.5, -1e6]],
    "many magnitudes": [[10.0**exponent, 0.5] for exponent in range(1, 31)],
    "placeholder in most rows": [[9999, 9999]] * 120,
    "largest float": [[1.7e308, 1.7e308], [-1.7e308, 0.5]],
    "infinite": [[np.inf, 0.5], [0.5, -np.inf]],
}


def create_population():
    return Population(2, 1, seed=0, selection="map-elites", population_size=SIZE)


def tell_behaviours(population, behaviours):
    population.tell(np.zeros(len(population.ask())), behaviours)
    return population.archive


@pytest.mark.parametrize("name", OUTLIERS)
@pytest.mark.parametrize("first_outlier_generation", [0, 1])
def test_outliers_do_not_stretch_the_grid(name, first_outlier_generation):
    population = create_population()
    rng = np.random.default_rng(0)
    for generation in range(6):
        behaviours = rng.random((SIZE, 2))
        if generation >= first_outlier_generation:
            behaviours[: len(OUTLIERS[name])] = OUTLIERS[name]
        archive = tell_behaviours(population, behaviours)
        assert archive.ranges.min() > -0.2
        assert archive.ranges.max() < 1.2
    assert len(archive) > 400
    assert archive.nearest([0.5, 0.5]).behaviour == pytest.approx((0.5, 0.5), abs=0.1)


def test_outlier_is_an_elite_of_a_boundary_cell():
    behaviours = np.random.default_rng(0).random((SIZE, 2))
    behaviours[0] = 9999, -9999
    assert tell_behaviours(create_population(), behaviours)[49, 0].behaviour == (9999, -9999)


@pytest.mark.parametrize("scales", [[1] * 10 + [100], 1.3 ** np.arange(15)])
def test_ranges_follow_sudden_and_gradual_growth(scales):
    population = create_population()
    rng = np.random.default_rng(0)
    for scale in scales:
        behaviours = scale * rng.random((SIZE, 2))
        archive = tell_behaviours(population, behaviours)
        assert (archive.ranges[:, 1] >= behaviours.max(axis=0)).all()


def test_ranges_recover_from_a_first_batch_of_mostly_outliers():
    population = create_population()
    rng = np.random.default_rng(0)
    tell_behaviours(population, [[0, 0]] + [[9999, 9999]] * (SIZE - 1))
    assert len(tell_behaviours(population, rng.random((SIZE, 2)))) > 150


@pytest.mark.parametrize(
    ("values", "expected"),
    [([5], [5]), ([0, 1], [0, 1]), ([0, 1, 9999], [0, 1]), ([0, 0, 0, 0, 0, 2, 3], [0, 2, 3])],
)
def test_inliers_of_a_discrete_axis(values, expected):
    values = np.array(values, float)
    assert np.unique(values[find_inliers(values, reference=values)]).tolist() == expected


def test_agent_keeps_its_elites_when_a_behaviour_is_a_placeholder():
    def describe_episode(episode):
        position = episode.observations[-1, 0]
        return (9999 if len(episode.rewards) == 9 else position), episode.actions.mean()

    agent = NeatAgent(
        "CartPole-v1", seed=0, workers=1, selection="map-elites", behaviour=describe_episode
    ).learn(generations=4)
    assert max(elite.behaviour[0] for elite in agent.archive.values()) == 9999
    assert agent.archive.ranges[0, 1] < 4


@pytest.mark.parametrize("outlier", [1e4, 1.7e308])
def test_outlier_does_not_change_the_novelty_of_other_genomes(outlier):
    behaviours = np.random.default_rng(0).random((50, 2))
    expected = compute_novelty(behaviours, behaviours[:0], standardize=True)
    actual = compute_novelty(behaviours, np.array([[outlier, 0.5]]), standardize=True)
    assert actual == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("size", "distant_count"), [(200, 60), (20, 6), (50, 50)])
def test_one_generation_of_distant_behaviours_keeps_most_elites(size, distant_count):
    rng = np.random.default_rng(0)
    population = Population(2, 1, seed=0, selection="map-elites", population_size=size)
    for _ in range(400 // size):
        population.ask()
        population.tell(rng.random(size), rng.random((size, 2)))
    elite_count = len(population.archive)
    behaviours = rng.random((size, 2))
    behaviours[:distant_count] += 9999
    population.ask()
    population.tell(rng.random(size), behaviours)
    assert len(population.archive) > 0.75 * elite_count
