"""The data in a report, and its server."""

import json
import re
import threading
import urllib.request
from dataclasses import replace
from functools import partial
from urllib.error import HTTPError

import numpy as np
import pytest
from toy_envs import ComparisonEnv, DotEnv

from neat_gym import NeatAgent, Population
from neat_gym.page.server import PageServer, serve_report
from neat_gym.page.timeline import describe_timeline
from neat_gym.training.callbacks.progress import format_sparkline


def read_data(page):
    return json.loads(re.search(rb'type="application/json">(.*?)</script>', page)[1])


@pytest.mark.figures
def test_a_replay_has_the_values_of_the_champions_episode():
    agent = NeatAgent("Pendulum-v1", seed=0, workers=1).learn(generations=20)
    replays = read_data(agent.report().render_html())["replays"]
    generations = [champion.generation for champion in agent.champions]
    assert [replay["generation"] for replay in replays] == [
        generations[index] for index in (0, len(generations) // 2, -1)
    ]
    *samples, last_sample = replays[-1]["samples"]
    assert last_sample["frame"].startswith("data:image/jpeg")
    for sample in samples:
        action, _ = agent.predict(np.float32(sample["observation"]))
        assert np.clip(2 * sample["outputs"][0], -2, 2) == pytest.approx(action[0], abs=0.02)


@pytest.mark.figures
def test_an_env_that_cannot_render_has_a_replay_without_frames():
    agent = NeatAgent(ComparisonEnv, seed=0, workers=1)
    (replay,) = read_data(agent.report().render_html())["replays"]
    assert "frame" not in replay["samples"][0]
    assert replay["samples"][-1]["return"] == agent.evaluate(1).mean


@pytest.mark.figures
def test_an_image_input_is_an_image_and_filters_are_no_outputs():
    agent = NeatAgent(DotEnv, seed=0, workers=1, architecture="convolution")
    (replay,) = read_data(agent.report().render_html())["replays"]
    assert replay["samples"][0]["input"].startswith("data:image/png")
    assert len(replay["outputNames"]) == DotEnv().action_space.n


def test_the_report_has_the_last_explanation():
    agent = NeatAgent(ComparisonEnv, seed=0, workers=1)
    explanation = agent.explain(episodes=2)
    assert agent.report().listings["Explanation"] == str(explanation)


def test_new_genes_are_those_that_the_previous_champion_lacks():
    agent = NeatAgent("Pendulum-v1", seed=0, workers=1).learn(generations=25)
    previous_pairs = None
    new_count = 0
    for champion in agent.report().champions:
        links = champion["network"]["links"]
        pairs = {(link["source"], link["target"]) for link in links}
        new_pairs = {(link["source"], link["target"]) for link in links if link["isNew"]}
        assert new_pairs == pairs - (previous_pairs or pairs)
        previous_pairs = pairs
        new_count += len(new_pairs)
    assert new_count > 0


def test_a_diverging_genome_does_not_flatten_the_axis():
    population = Population(2, 1, seed=0)
    population.learn(lambda network: -abs(network.activate([1, 1])[0] - 3), generations=5)
    history = population.history
    history[2] = replace(history[2], mean=-1e9, std=1e10)
    low, high = describe_timeline(history, None, is_return=False)["limits"]
    assert -10 < low < min(row.best for row in history) < high < 1


def test_the_page_exists_from_the_first_generation(tmp_path):
    counts = []

    def count_generations(agent):
        timeline = read_data((tmp_path / "report.html").read_bytes())["timeline"]
        counts.append(len(timeline["generations"]))

    agent = NeatAgent(ComparisonEnv, seed=0, workers=1, run_dir=tmp_path)
    agent.learn(generations=3, callback=count_generations)
    count_generations(agent)
    assert (counts[0], counts[-1]) == (1, 3)


def test_a_population_has_a_report(tmp_path):
    population = Population(2, 1, seed=0, run_dir=tmp_path)
    population.learn(lambda network: network.activate([1, 1])[0], generations=3)
    (champion,) = read_data((tmp_path / "report.html").read_bytes())["champions"]
    assert champion["score"] == population.best_fitness


def test_the_server_gives_only_its_page_and_only_on_loopback(tmp_path):
    path = tmp_path / "report.html"
    open_url = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with PageServer(partial(serve_report, path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        assert server.server_address[0] == "127.0.0.1"
        with open_url(server.url) as response:
            assert b"Waiting" in response.read()
        path.write_text('<html lang="en">')
        with open_url(server.url) as response:
            version = re.search("data-live-version='(.*)'", response.read().decode())[1]
        for url, status in (server.url, 304), (server.url[:-1], 404):
            with pytest.raises(HTTPError) as error:
                open_url(urllib.request.Request(url, headers={"If-None-Match": version}))
            error.value.close()
            assert error.value.code == status
        server.shutdown()


def test_a_sparkline_spans_the_finite_scores():
    assert format_sparkline([-7, np.nan, -4, 0]) == "▁ ▄█"
    assert format_sparkline([5, 5]) == "▁▁"
