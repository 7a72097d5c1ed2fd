import json
import sys

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import AnySpaceEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.storage.formats import FileFormat


@pytest.fixture(scope="module")
def champion_path(tmp_path_factory):
    agent = NeatAgent(
        "Pendulum-v1",
        seed=1,
        workers=1,
        recurrent=True,
        add_node_rate=0.5,
        add_link_rate=1,
        env_kwargs={"max_episode_steps": 50},
    ).learn(generations=12)
    path = tmp_path_factory.mktemp("saved") / "champion.json"
    agent.save(path, agent.evaluate(5))
    return path


def write_edited_copy(champion_path, edit):
    content = json.loads(champion_path.read_text())
    edit(content)
    path = champion_path.with_name("edited.json")
    path.write_text(json.dumps(content))
    return path


def test_file_reproduces_its_recorded_returns(champion_path):
    score = json.loads(champion_path.read_text())["training"]["score"]
    agent = NeatAgent.load(champion_path)
    assert len(agent.champion.nodes) > 1
    assert agent.evaluate(5, score["seed"]).returns == score["returns"]
    assert agent.evaluate(5).returns == score["returns"]  # Evaluation changes no state.


def test_saving_a_loaded_champion_gives_the_same_file(champion_path, tmp_path):
    NeatAgent.load(champion_path).save(tmp_path / "new" / "copy.json")
    assert (tmp_path / "new" / "copy.json").read_bytes() == champion_path.read_bytes()


def test_byte_order_mark_and_windows_line_endings_are_accepted(champion_path, tmp_path):
    path = tmp_path / "résumé 1.json"
    path.write_text(champion_path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert NeatAgent.load(path).evaluate(2) == NeatAgent.load(champion_path).evaluate(2)


def test_loaded_champion_continues_training(champion_path):
    agent = NeatAgent.load(champion_path)
    initial_score = agent.evaluate().mean
    initial_steps = agent.num_timesteps
    agent.learn(generations=30)
    assert (agent.generation, agent.history[0].generation) == (42, 13)
    assert agent.history[0].timesteps > initial_steps
    assert agent.evaluate().mean > initial_score


def test_continued_training_leaves_one_hot_inputs_unscaled(tmp_path):
    NeatAgent("FrozenLake-v1", seed=0, workers=1).learn(generations=1).save(
        tmp_path / "champion.json"
    )
    agent = NeatAgent.load(tmp_path, workers=1).learn(generations=3)
    # The champion may still be the loaded one, so its file would not show the run's statistics.
    assert set(agent._run.state.components["env_statistics"].normalizer.scale) == {1}


def test_recorded_score_is_dropped_when_the_env_changes(champion_path, tmp_path):
    NeatAgent.load(champion_path, env_kwargs={"g": 2.0}).save(tmp_path / "moon.json")
    assert json.loads((tmp_path / "moon.json").read_text())["training"]["score"] is None


def test_wrapped_env_is_required_and_never_replaced_by_its_base(tmp_path):
    def create_env():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: -reward)

    path = tmp_path / "champion.json"
    NeatAgent(create_env, seed=0, workers=1).learn(generations=1).save(path)
    assert NeatAgent.load(path).predict([0, 0, 0, 0])[0] in (0, 1)
    with pytest.raises(NeatGymError, match="env="):
        NeatAgent.load(path).evaluate()
    assert NeatAgent.load(path, create_env).evaluate(2).mean < 0
    with pytest.raises(NeatGymError, match="observation space of Pendulum-v1"):
        NeatAgent.load(path, "Pendulum-v1")


def test_loading_never_imports_a_module_that_the_file_names(champion_path):
    with pytest.raises(NeatGymError, match="may not import"):
        NeatAgent.load(
            write_edited_copy(champion_path, lambda file: file["env"].update(id="this:Pendulum-v1"))
        )
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file.update(format_version=99, future=1), "Upgrade neat_gym"),
        (lambda file: file.pop("network"), "network"),
        (lambda file: file["network"]["links"][0].update(source=9999), "does not exist"),
        (lambda file: file["network"]["links"][0].update(weight=1e39), "weight"),
        (lambda file: file["network"].update(nodes=[], links=[]), "output node"),
        (lambda file: file["settings"].update(recurrent=False), "cycle"),
        (lambda file: file["codec"]["mean"].pop(), "does not fit"),
        (lambda file: file["codec"]["action_space"].update(shape=[2]), "bound"),
    ],
)
def test_invalid_file_raises_a_clear_error(champion_path, edit, message):
    with pytest.raises(NeatGymError, match=message):
        NeatAgent.load(write_edited_copy(champion_path, edit))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a usable"),
        (b'{"format": "neat_gym champ', "truncated"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b'{"a":' * 2_000_000, "nested too deeply"),
    ],
    ids=["empty", "truncated", "utf-16", "deep"],
)
def test_unparsable_file_raises_a_clear_error(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(NeatGymError, match=message):
        NeatAgent.load(tmp_path / "file")


def test_oversized_or_missing_file_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**33)
    with pytest.raises(NeatGymError, match="limit of 4,000 MB"):
        NeatAgent.load(tmp_path / "huge")
    with pytest.raises(NeatGymError, match="No such file"):
        NeatAgent.load(tmp_path / "missing")


@given(st.data())
def test_any_single_changed_value_is_refused_or_harmless(champion_path, data):
    def edit(node):
        node = node[data.draw(st.sampled_from(["codec", "network"]))]
        while True:
            key = data.draw(
                st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))
            )
            if not isinstance(node[key], dict | list) or not node[key]:
                break
            node = node[key]
        node[key] = data.draw(st.sampled_from([-1, 0, 1, 3, 5, 0.5, 2**31, 1e30, None, "Box", []]))

    try:
        action, _ = NeatAgent.load(write_edited_copy(champion_path, edit)).predict([1, 0, 0])
    except NeatGymError:
        return
    assert action.shape == (1,)


def test_failed_write_leaves_the_old_file_intact(champion_path, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "champion.json"
    path.write_text("old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(NeatGymError, match="No space left"):
        NeatAgent.load(champion_path).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_arguments_that_are_nested_too_deeply_are_refused_as_the_file_is_read(tmp_path):
    path = tmp_path / "champion.json"
    NeatAgent("CartPole-v1").save(path)
    nested_kwargs = '"kwargs": {"a":' + "[" * 5000 + "]" * 5000 + "}"
    path.write_text(path.read_text().replace('"kwargs": {}', nested_kwargs))
    with pytest.raises(NeatGymError, match="nested too deeply"):
        NeatAgent.load(path)


@pytest.mark.slow
def test_a_champion_of_more_than_half_a_million_links_opens(tmp_path):
    env = AnySpaceEnv(gym.spaces.Box(-1, 1, (1000,)), gym.spaces.Discrete(501))
    agent = NeatAgent(env, seed=0, population_size=2)
    observation = np.ones(1000, np.float32)
    agent.save(tmp_path / "wide.json")
    assert NeatAgent.load(tmp_path / "wide.json").predict(observation) == agent.predict(observation)


def test_a_file_that_could_not_be_read_back_is_not_written(tmp_path):
    with pytest.raises(NeatGymError, match="at most 1 MB"):
        FileFormat("file", 1).write(tmp_path / "large", bytes(2 << 20))
    assert not any(tmp_path.iterdir())


def test_saving_keeps_a_symbolic_link_and_the_permissions(tmp_path):
    target = tmp_path / "target.json"
    target.touch(0o600)
    link = tmp_path / "latest.json"
    link.symlink_to(target)
    NeatAgent("CartPole-v1", seed=7).save(link)
    assert link.is_symlink()
    assert (NeatAgent.load(target).seed, target.stat().st_mode & 0o777) == (7, 0o600)
