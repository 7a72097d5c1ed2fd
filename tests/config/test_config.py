import pickle

import numpy as np
import pytest

from neat_gym import Config, NeatGymError, Population
from neat_gym.config import SettingGroup, list_settings


def test_misspelt_setting_gets_a_suggestion():
    with pytest.raises(NeatGymError, match="Did you mean 'population_size'"):
        Config(pop_size=10)


@pytest.mark.parametrize(
    ("name", "value", "allowed_values"),
    [
        ("population_size", 1, "whole number from 2"),
        ("population_size", "many", "'auto'"),
        ("population_size", True, "whole number"),
        ("episodes", 0, "whole number from 1"),
        ("add_node_rate", 1.5, "from 0 to 1"),
        ("add_node_rate", float("nan"), "from 0 to 1"),
        ("threshold", 0, "above 0"),
        ("recurrent", "yes", "true or false"),
        ("activations", [], "a list of"),
        ("preset", "best", "'paper'"),
    ],
)
def test_invalid_value_error_lists_allowed_values(name, value, allowed_values):
    with pytest.raises(NeatGymError, match=f"{name} must be .*{allowed_values}"):
        Config(**{name: value})


def test_values_are_converted_to_their_declared_types():
    config = Config(population_size=np.int64(20), activations="relu, sine", max_episode_steps=1e3)
    assert config.population_size == 20
    assert config.activations == ("relu", "sine")
    assert config.max_episode_steps == 1000


def test_settings_override_preset_defaults():
    config = Config(preset="paper", threshold=4)
    assert (config.population_size, config.threshold) == (150, 4.0)


def test_changing_the_preset_keeps_explicit_settings():
    config = Config(recurrent=True).updated(preset="paper")
    assert config == Config(preset="paper", recurrent=True)


def test_settings_override_a_config():
    population = Population(2, 1, Config(population_size=9, recurrent=True), population_size=5)
    assert len(population) == 5
    assert population.config.recurrent


def test_dict_is_rejected_as_config():
    with pytest.raises(NeatGymError, match="by name"):
        Population(2, 1, {"population_size": 5})


def test_a_copy_keeps_a_value_that_overrides_the_default_for_invaders():
    config = Config(selfplay=True, invaders=["tit_for_tat"], redraw_rate=Config().redraw_rate)
    assert config.updated() == config


def test_behaviour_ranges_accept_numpy_arrays():
    assert Config(behaviour_ranges=np.float32([[0, 1]])) == Config(behaviour_ranges=[(0, 1)])


@pytest.mark.parametrize(
    ("name", "later_settings"),
    [
        ("weight_search", {"selection": "novelty"}),
        ("threshold", {"preset": "paper"}),
        ("redraw_rate", {"selfplay": True, "invaders": ["grudger"]}),
        ("critic_activations", {"activations": ["sine"]}),
    ],
)
def test_setting_explicitly_at_its_default_is_kept(name, later_settings):
    default = getattr(Config(), name)
    assert getattr(Config().updated(**later_settings), name) != default
    config = pickle.loads(pickle.dumps(Config(**{name: default}).updated(recurrent=True)))
    assert getattr(config.updated(**later_settings), name) == default


def test_activations_explicitly_at_their_default_apply_to_the_critic():
    assert Config().critic_activations == ("relu",)
    stored = Config(**Config(activations=["tanh"]).as_dict())
    assert stored.updated(recurrent=True).critic_activations == ("tanh",)


def test_complete_record_of_settings_can_take_another_preset():
    stored = Config(**Config(recurrent=True).as_dict())
    assert stored.updated(preset="paper") == Config(preset="paper", recurrent=True)


def test_every_setting_is_listed_with_a_description_a_group_and_a_topic():
    settings = list_settings()
    assert [setting.name for setting in settings if "." not in setting.name] == list(
        Config().as_dict()
    )
    assert {setting.group for setting in settings} == set(SettingGroup)
    assert all(setting.description.endswith(".") and setting.topic for setting in settings)


def test_listed_values_are_those_of_the_config():
    options = {"fine_tune_options.steps": 3, "fine_tune_options.learning_rate": 0.1}
    config = Config(preset="paper", hybrid="lamarck", **options)
    values = {setting.name: setting.value for setting in list_settings(config)}
    assert values["population_size"] == 150
    assert values["hybrid.persist_trained_weights"] is True
    assert values["fine_tune_options.steps"] == 3
