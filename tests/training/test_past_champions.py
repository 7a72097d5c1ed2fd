"""A run keeps earlier champions, in bounded space."""

from dataclasses import replace

import pytest
from toy_envs import ComparisonEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.training import champion_log
from neat_gym.training.champion_log import ChampionRecord, append_record, find_record


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    links_by_generation = {}

    def record_links(agent):
        links_by_generation[agent.generation] = agent.champion.links

    agent = NeatAgent("Pendulum-v1", seed=0, workers=1, run_dir=directory)
    agent.learn(generations=25, callback=record_links)
    return agent, directory, links_by_generation


def create_records(count):
    record = ChampionRecord(NeatAgent(ComparisonEnv).saved_champion().policy, 0, 0, 0.0)
    records = []
    for generation in range(1, count + 1):
        records = append_record(records, replace(record, generation=generation))
    return records


def test_a_generations_champion_can_be_loaded(trained_run):
    agent, directory, links_by_generation = trained_run
    assert len(agent.champions) > 2
    change_generation = agent.champions[1].generation
    for generation in (1, change_generation - 1, change_generation, 25):
        loaded = NeatAgent.load(directory, generation=generation)
        assert loaded.champion.links == links_by_generation[generation]


def test_champions_have_their_rows_scores_and_survive_resuming(trained_run):
    agent, directory, links_by_generation = trained_run
    for champion in NeatAgent.resume(directory).champions:
        row = agent.history[champion.generation - 1]
        assert (champion.score, champion.timesteps) == (row.validated, row.timesteps)
        assert NeatAgent.load(champion).champion.links == links_by_generation[row.generation]
    assert agent.champions[-1].network.links == agent.champion.links


@pytest.mark.parametrize(
    ("file_name", "generation", "message"),
    [("", 26, "from 1 to 25"), ("", 0, "generation"), ("champion.json", 1, "directory of a run")],
)
def test_an_invalid_generation_is_refused(trained_run, file_name, generation, message):
    with pytest.raises(NeatGymError, match=message):
        NeatAgent.load(trained_run[1] / file_name, generation=generation)


def test_downsampling_keeps_the_ends_and_more_early_champions():
    generations = [record.generation for record in create_records(1000)]
    assert (len(generations), generations[0], generations[-1]) == (32, 1, 1000)
    assert sum(generation <= 250 for generation in generations) > 12


def test_fewer_large_champions_are_kept(monkeypatch):
    monkeypatch.setattr(champion_log, "MAX_GENES", 1)
    assert len(create_records(50)) == 3


def test_a_discarded_champion_gives_an_earlier_one_and_a_warning():
    records = create_records(1000)
    with pytest.warns(UserWarning, match="generation 999 was not kept"):
        assert find_record(records, 999, 1000) is records[-2]


def test_loaded_copies_do_not_share_an_explanation():
    agent = NeatAgent("Pendulum-v1", seed=0, workers=1)
    agent.explain(episodes=1)
    assert "Explanation" not in NeatAgent.load(agent, env_kwargs={"g": 2}).report().listings
