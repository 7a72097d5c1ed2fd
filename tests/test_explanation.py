"""`explain`: importances, responses, formulas and tables."""

import math
import re
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import reference
from toy_envs import AnySpaceEnv, DotEnv, ToyEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.nn.genomes import NODE, GeneValues, create_genome
from neat_gym.policy.policy import Policy


class HeaterEnv(ToyEnv):
    """The best power is twice the deficit. The temperature, around 20, does not matter."""

    observation_names = ("deficit", "50% {outside}_temp", "unused")
    action_names = ("power",)
    observation_space = gym.spaces.Box(-50, 50, (3,))
    action_space = gym.spaces.Box(-4, 4, (1,))
    length = 10

    def sample_observation(self):
        return self.np_random.uniform([-1, 15, 0], [1, 25, 1]).astype(np.float32)

    def compute_reward(self, action):
        return -float(np.square(action[0] - 2 * self.observation[0]))


def create_agent(env, genome, mean, scale, **settings):
    champion = NeatAgent(env, seed=0, **settings).saved_champion()
    spec = replace(champion.policy.spec, mean=np.array(mean, float), scale=np.array(scale, float))
    return NeatAgent.load(replace(champion, policy=Policy(genome, spec)), env, workers=1)


@pytest.fixture(scope="module")
def explanation():
    genes = [
        GeneValues(3, NODE, 3, 0.0, depth=1.0),
        GeneValues(4, 0, 3, 0.25),
        GeneValues(5, 1, 3, 0.01),
    ]
    return create_agent(HeaterEnv, create_genome(3, 1, genes), [0, 20, 0], [2, 0.25, 1]).explain(60)


def test_importance_is_the_return_lost_at_the_mean(explanation):
    assert next(iter(explanation.importances)) == "deficit"
    expected = 10 * 4 / 3  # Ten steps of the variance of twice a uniform value.
    error = explanation.standard_errors["deficit"]
    assert explanation.importances["deficit"] == pytest.approx(expected, abs=3 * error)
    assert -0.02 < explanation.importances["50% {outside}_temp"] < 0
    assert explanation.importances["unused"] == 0


def test_responses_span_the_range_that_was_seen(explanation):
    assert explanation.ranges["50% {outside}_temp"] == pytest.approx((15, 25), abs=0.1)
    values, actions = explanation.responses["deficit"]
    assert actions[:, 0] == pytest.approx(2 * values, abs=0.01)


def test_the_formula_has_raw_units_and_the_envs_names(explanation):
    assert (
        explanation.formula == "power = clip(-0.2 + 2 * deficit + 0.01 * 50% {outside}_temp, -4, 4)"
    )
    assert r"0.01 \cdot \text{50\% \{outside\}\_temp}" in explanation.latex
    assert explanation.formula in str(explanation)
    assert len(explanation.plot().axes) == 4


@pytest.mark.parametrize("seed", range(6))
def test_a_formula_computes_the_actions_of_predict(seed):
    env = AnySpaceEnv(gym.spaces.Box(-1, 1, (3,)), gym.spaces.Box(-9, 9, (2,)))
    genome, _ = reference.create_mutated_genomes(
        1,
        seed,
        activations=["tanh", "abs"],
        aggregations=["sum", "product", "max", "mean"],
        recurrent=seed % 2 == 1,
    )
    agent = create_agent(env, genome, [0.1, -0.2, 0], [1, 2, 0.5], recurrent=True)
    code = re.sub(
        r"(previous )?(raw\[)?(input|output) (\d)\]?",
        lambda match: re.sub(r"\W", "_", match[0]),
        agent.explain(1).formula,
    )
    code = code.replace("previous h", "previous_h")
    names = set(re.findall(r"previous_(\w+)", code))
    variables = {"tanh": math.tanh, "clip": np.clip} | dict.fromkeys(names, 0.0)
    state = None
    for observation in np.random.default_rng(0).uniform(-1, 1, (4, 3)):
        variables |= {f"previous_{name}": variables[name] for name in names}
        exec(
            code,
            variables | {},
            local_variables := {f"input_{index}": value for index, value in enumerate(observation)},
        )
        variables |= local_variables
        expected, state = agent.predict(observation, state)
        assert [variables["output_0"], variables["output_1"]] == pytest.approx(expected, abs=0.05)


def test_an_ordered_action_is_a_rounded_quantity():
    env = AnySpaceEnv(gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(9))
    genome = NeatAgent(env, seed=0).population[-1].genome
    genome.genes["weight"][genome.genes["role"] != 2] = 0, 0.5
    formula = create_agent(env, genome, [0], [1]).explain(1).formula
    assert formula == "h1 = 0.5 * input 0\naction index = round(clip(4 + 4 * h1, 0, 8))"


def test_a_policy_over_discrete_states_is_a_table():
    agent = NeatAgent("FrozenLake-v1", seed=0, workers=1)
    explanation = agent.explain(2)
    assert explanation.formula is None
    assert list(explanation.importances) == ["state"]
    assert (0,) in explanation.table
    for (state,), action in explanation.table.items():
        assert action == explanation.action_names[agent.predict(state)[0]]
    assert explanation.plot().axes[1].images[0].get_array().shape == (4, 4)


@pytest.mark.parametrize(
    "create_agent",
    [
        lambda: NeatAgent(DotEnv, architecture="convolution"),
        lambda: NeatAgent.selfplay("tictactoe"),
    ],
)
def test_filters_and_positions_are_refused(create_agent):
    with pytest.raises(NeatGymError, match="explain needs one network"):
        create_agent().explain()


def test_an_input_with_a_large_mean_keeps_its_offset(tmp_path):
    genome = create_genome(3, 1, [GeneValues(3, NODE, 3, 0.0, depth=1.0), GeneValues(4, 0, 3, 0.5)])
    agent = create_agent(HeaterEnv, genome, [101325.5, 20, 0], [0.01, 1, 1])
    assert "0.02 * (deficit - 101325.5)" in agent.explain(episodes=1).formula
    agent.export(tmp_path / "policy.py")
    source = (tmp_path / "policy.py").read_text()
    assert "temp: always 20" in source
    namespace = {}
    exec(source, namespace)
    assert namespace["act"]([101400, 0, 0])[0] == pytest.approx([1.49])


def test_responses_have_only_legal_actions():
    explanation = NeatAgent("Taxi-v4", seed=0, workers=1).explain(episodes=1)
    response = explanation.responses["state"]
    for state, frequencies in zip(response.values, response.actions, strict=True):
        assert explanation.action_names[frequencies.argmax()] == explanation.table[state,]
