"""The `neat-gym` command, run in this process wherever possible."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from neat_gym import Config, NeatAgent, Network
from neat_gym.cli import main

COMMAND = [sys.executable, "-m", "neat_gym"]
FAST_OPTIONS = ["--workers", "1", "--eval-episodes", "5"]
RUN_FILES = {
    "config.toml",
    "history.csv",
    "champion.json",
    "checkpoint.msgpack",
    "fitness.png",
    "species.png",
    "size.png",
    "network.png",
    "report.html",
}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, in an empty directory and with no display.

    For speed, a training command gets `FAST_OPTIONS`, unless it sets them or `fast` is False.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr("neat_gym.plots.replay.has_display", lambda: False)

    def run_command(line, status=0, *, fast=True):
        command, *arguments = line.split()
        if fast and command in ("train", "selfplay", "resume"):
            arguments = [*FAST_OPTIONS, *arguments]  # The last value of an option is used.
        monkeypatch.setattr(sys, "argv", ["neat-gym", command, *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        assert exit_info.value.code == status, captured.err
        return captured

    return run_command


@pytest.mark.figures
def test_train_solves_and_writes_a_run_directory_that_other_commands_read(cli):
    out, err = cli("train CartPole-v1 --seed 0 --json", fast=False)
    result = json.loads(out)
    assert set(result) == {
        "stop_reason",
        "generations",
        "timesteps",
        "seconds",
        "score",
        "standard_error",
        "episodes",
        "measured_on",
        "champion",
    }
    assert (result["stop_reason"], result["score"] >= 475) == ("solved", True)
    assert "compiled twin" in err
    assert "generation 1 " in err
    run_directory = Path(result["champion"]).parent
    assert {path.name for path in run_directory.iterdir()} - {".lock"} == RUN_FILES
    assert json.loads(cli(f"evaluate {result['champion']} --json").out)["mean"] == result["score"]
    assert "is solved" in cli(f"resume {run_directory}").err


def test_replay_without_a_display_writes_a_gif_and_overwrites_none(cli):
    cli("train Pendulum-v1 --generations 1 --env-kwarg max_episode_steps=5 --out run")
    assert "run/replay.gif" in cli("replay run").out
    assert "run/replay-2.gif" in cli("replay run/champion.json").out
    cli("replay run --video custom.gif")
    assert Path("custom.gif").read_bytes() == Path("run/replay.gif").read_bytes()


def test_each_run_gets_a_new_directory_and_its_config_reproduces_it(cli):
    first = json.loads(cli("train Pendulum-v1 --generations 3 --set episodes=2 --json").out)
    recipe = Path(first["champion"]).with_name("config.toml")
    second = json.loads(cli(f"train {recipe} --json").out)
    assert first["champion"] != second["champion"]
    assert Path(first["champion"]).read_text() == Path(second["champion"]).read_text()


def test_resuming_in_a_new_process_matches_an_uninterrupted_run(cli):
    cli("train Acrobot-v1 --seed 1 --target none --generations 10 --out uninterrupted")
    cli("train Acrobot-v1 --seed 1 --target none --generations 4 --out resumed")
    subprocess.run(
        [*COMMAND, "resume", "resumed", "--generations", "10", *FAST_OPTIONS], check=True
    )
    assert (
        Path("resumed/champion.json").read_text() == Path("uninterrupted/champion.json").read_text()
    )
    assert NeatAgent.resume("resumed").history == NeatAgent.resume("uninterrupted").history


def test_an_env_is_imported_from_the_working_directory(cli):
    Path("my_env.py").write_text(
        "import gymnasium, toy_envs\n"
        "def make(length):\n"
        "    print('chatter')\n"
        "    return type('Mine', (toy_envs.ComparisonEnv,), {'length': length})()\n"
        "gymnasium.register('Mine-v7', make)\n"
    )
    env_options = "--env my_env:make --env-kwarg length=2"
    assert (
        json.loads(
            cli(f"train {env_options} --target 1.5 --seed 0 --eval-episodes 100 --out a --json").out
        )["score"]
        > 1.5
    )
    assert "--env MODULE:FACTORY" in cli("evaluate a", status=2).err
    assert "over 7 episodes" in cli("evaluate a --env my_env:make --episodes 7").out
    assert "--env my_env:make" in cli("train a/config.toml --env my_env:make --out again").out
    cli("train Mine-v7 --import my_env.py --env-kwarg length=1 --generations 1 --out b")
    assert (
        json.loads(cli("resume b --import my_env --generations 2 --json").out)["generations"] == 2
    )


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("train", "Name an env"),
        ("train Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("train CartPole-v1 --set popsize=3", "Did you mean 'population_size'"),
        ("train CartPole-v1 --set episodes", "KEY=VALUE"),
        ("train CartPole-v1 --set episodes=-1", "whole number"),
        ("train CartPole-v1 --target high", "must be a number"),
        ("train CartPole-v1 --workers 0", "at least 1"),
        ("train CartPole-v1 --seed -1", "at least 0"),
        ("train CartPole-v1 --import nowhere", "Cannot import nowhere"),
        ("train --env toy_envs", "MODULE:NAME"),
        ("train --env toy_envs:ComparsionEnv", "Did you mean 'ComparisonEnv'"),
        ("train --env toy_envs:MaskedEnv", "--env-kwarg"),
        ("train CartPole-v1 --env toy_envs:ComparisonEnv", "not both"),
        ("train missing.toml", "No such file"),
        ("resume nowhere", "checkpoint"),
        ("evaluate nothing.json", "champion file"),
        ("train CartPole-v1 --set hybrid=lamarck", "fine_tune_options.steps"),
        ("selfplay chequers", "no game"),
        ("tournament grudger", "two players"),
        ("tournament grudger grudge", "Did you mean 'grudger'"),
        ("tournament grudger random --out a.txt", ".png, .svg or .pdf"),
        ("compare CartPole-v1 --grid popsize=1,2", "Did you mean"),
        ("compare", "needs an env"),
        ("plot nowhere", "checkpoint"),
        ("resume nowhere --set workers=2", "no setting"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_file(cli, line, hint):
    out, err = cli(line, status=2)
    (message,) = (line for line in err.splitlines() if not line.startswith("Compiling kernels"))
    assert hint in message
    assert (out, list(Path().iterdir())) == ("", [])


def test_help_lists_every_setting(cli):
    out = cli("train --help").out
    assert all(f"{name}=" in out for name in Config().as_dict())


def test_a_terminal_gets_a_live_display(cli, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    err = cli("train Pendulum-v1 --generations 2").err
    assert "generation 2 " in err
    assert "\x1b[?25h" in err  # The cursor is restored.


def test_help_and_import_load_neither_numba_nor_matplotlib():
    command = [sys.executable, "-X", "importtime", "-m", "neat_gym", "train", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "neat_gym.config" in imports
    assert "numba" not in imports
    assert "matplotlib" not in imports


def test_kernels_run_with_a_notice_when_the_cache_is_not_writable(tmp_path):
    (tmp_path / "file").touch()
    process = subprocess.run(
        [
            sys.executable,
            "-c",
            "import neat_gym; print(neat_gym.Network(1, 1).activate([1]).shape)",
        ],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file")},
        capture_output=True,
        text=True,
    )
    assert process.stdout == "(1,)\n"
    assert process.stderr.count("Compiling kernels") == 1


@pytest.mark.parametrize("episode_count", [0, 7])
def test_eval_episodes_sets_the_length_of_the_final_evaluation(cli, episode_count):
    command = f"train Pendulum-v1 --generations 1 --out run --eval-episodes {episode_count}"
    output = cli(command).out
    assert ("over 7 episodes of Pendulum-v1" in output) == (episode_count == 7)
    assert "neat-gym replay" in output
    assert json.loads(cli("resume run --eval-episodes 3 --json").out)["episodes"] == 3


def test_plot_needs_no_replay_buffer(cli):
    cli("train Pendulum-v1 --generations 1 --out run --set critic=true --eval-episodes 0")
    shutil.rmtree("run/checkpoint.blocks")
    assert "fitness.png" in cli("plot run").out


def test_ctrl_c_during_the_final_evaluation_prints_the_resume_command(cli, monkeypatch):
    def raise_interrupt(agent, episodes, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(NeatAgent, "evaluate", raise_interrupt)
    assert "neat-gym resume run" in cli("train Pendulum-v1 --generations 1 --out run", 130).err


def test_an_env_error_exits_with_status_1_and_prints_the_resume_command(cli):
    err = cli(
        "train --env toy_envs:FaultyEnv --env-kwarg failure_mode=raise --workers 1 --out run", 1
    ).err
    assert err.count("Traceback") == 1
    assert "neat-gym resume run --env toy_envs:FaultyEnv" in err


@pytest.mark.slow
def test_a_run_tuned_on_recorded_demonstrations_is_reproduced_by_its_config(cli):
    cli("train CartPole-v1 --seed 0 --out teacher")
    assert "1,000 steps" in cli("record teacher demonstrations.npz --episodes 2").out
    tuning = "--set fine_tune_options.steps=50 --set fine_tune_options.learning_rate=0.1"
    tuning += " --set hybrid=lamarck --demonstrations demonstrations.npz"
    cli(f"train CartPole-v1 {tuning} --generations 2 --target none --out a")
    Path("demonstrations.npz").unlink()
    cli("train a/config.toml --out b")
    assert Path("a/champion.json").read_text() == Path("b/champion.json").read_text()
    assert NeatAgent.resume("b").history[0].untuned is not None
    cli("train CartPole-v1 --start-from teacher --start-from a --generations 1 --out c")
    assert NeatAgent.load("c").evaluate(5).mean > 450


def test_play_prompts_again_after_an_invalid_move(cli, monkeypatch):
    assert "neat-gym play" in cli("selfplay tictactoe --seed 0 --generations 2 --out run").out
    assert "losing_lines" in Path("run/history.csv").read_text().splitlines()[0]
    monkeypatch.setattr(sys, "stdin", io.StringIO("x\n 5 \n5\n" + "\n".join("12346789")))
    out = cli("play run").out
    assert "'x' is not a move" in out
    assert "'5' is not a move" in out
    assert re.search(r"(You win: 1 to -1|A draw: 0 to 0|You lose: -1 to 1)\. That was 1 match", out)
    assert "minimax" in cli("tournament run random minimax --matches 10").out.splitlines()[1]


@pytest.mark.figures
def test_a_dilemma_champion_is_described_played_and_ranked(cli, monkeypatch):
    out = cli("selfplay prisoners-dilemma --generations 2 --env-kwarg turns=3 --out run").out
    assert cli("describe run").out in out
    assert {"judges.png", "strategies.png"} < {path.name for path in Path("run").iterdir()}
    monkeypatch.setattr(sys, "stdin", io.StringIO("C\ndefect\n"))
    assert re.search(r"You +\d+  CD\n(.*\n)+?.*Stopped", cli("play run").out)
    result = json.loads(cli("tournament run classics --json").out)
    assert (len(result["players"]), Path(result["figure"]).exists()) == (11, True)
    assert result["scores"] == sorted(result["scores"], reverse=True)


@pytest.mark.figures
def test_plot_redraws_a_run_and_overlays_several(cli):
    for name in ("a", "b_é"):
        options = "--set structure=conglomerate --env-kwarg max_episode_steps=3"
        cli(f"train Pendulum-v1 --generations 2 {options} --out {name}")
    cli("plot a --format pdf")
    assert {path.stem for path in Path("a").glob("*.pdf")} == {
        path.stem for path in Path("a").glob("*.png")
    }
    assert Path("a/conglomerate.pdf").read_bytes().startswith(b"%PDF")
    cli("plot a b_é --format svg")
    assert "b_é" in Path("overlay/fitness.svg").read_text("utf-8")
    cli("export a policy.py")
    assert "def act(" in Path("policy.py").read_text()


@pytest.mark.figures
def test_compare_runs_a_grid_on_an_env_that_was_registered_at_run_time(cli):
    Path("my_registry.py").write_text(
        "import gymnasium, toy_envs\ngymnasium.register('Registered-v0', toy_envs.ComparisonEnv)\n"
    )
    line = "compare Registered-v0 --import my_registry --seeds 2 --generations 2"
    line += " --grid structure=innovation,conglomerate"
    out, err = cli(line)
    assert (err.count("Finished"), out.count("\n| structure=")) == (4, 3)
    assert out.startswith(Path("comparison/table.md").read_text())
    assert Path("comparison/curves.png").exists()
    assert cli(line) == (out, "")


def test_a_champion_names_the_module_that_registers_its_env(cli):
    Path("my_signs.py").write_text(
        "import gymnasium\ngymnasium.register('MySign-v0', 'toy_envs:ComparisonEnv')\n"
    )
    out, _ = cli("train my_signs:MySign-v0 --generations 1 --workers 1 --out run")
    assert "replay run/champion.json --import my_signs" in out
    del gym.registry["MySign-v0"], sys.modules["my_signs"]
    assert "--import my_signs" in cli("resume run --generations 2", status=2).err
    cli("resume run --generations 2 --workers 1 --import my_signs")
    assert "my_signs:MySign-v0" in Path("run/champion.json").read_text()
    del gym.registry["MySign-v0"], sys.modules["my_signs"]


OBJECTIVES_SOURCE = """
def get_distance(episode):
    return abs(episode.observations[-1, 0])

def get_cart_state(episode):
    return episode.observations[-1, :2]
"""


@pytest.mark.figures
def test_objectives_come_from_a_module_and_each_elite_replays(cli):
    Path("my_objectives.py").write_text(OBJECTIVES_SOURCE)
    functions = "--fitness my_objectives:get_distance --behaviour my_objectives:get_cart_state"
    line = f"train CartPole-v1 --seed 0 --out run --set selection=map-elites {functions}"
    out = cli(f"{line} --generations 3").out
    assert "Score: fitness " in out
    assert functions in Path("run/report.html").read_text()
    assert "Wrote run/replay.gif" in cli(re.search("Watch one: neat-gym (.*)", out)[1]).out
    assert "never hold code" in cli("resume run --generations 4", 2).err
    result = json.loads(cli(f"resume run --generations 4 {functions} --json").out)
    evaluation = json.loads(
        cli("evaluate run --episodes 5 --fitness my_objectives:get_distance --json").out
    )
    assert (evaluation["fitness"], evaluation["mean"]) == (result["fitness"], result["score"])
    assert "The nearest that has one" in cli("export run elite.py --cell 99,99", 2).err


def test_a_network_and_a_config_file_of_neat_python_start_a_run(cli):
    Network(4, 2, seed=0).save("network.json")
    config = Path(__file__).parents[1] / "config" / "config-test"
    with pytest.warns(UserWarning, match="no counterpart"):
        cli(
            f"train CartPole-v1 --out run --generations 1 --start-from network.json "
            f"--neat-python-config {config} --set population_size=12"
        )
    saved = NeatAgent.load("run").config
    assert (saved.population_size, saved.stagnation) == (12, 20)
    cli("export network.json network.h")
    assert "network_act" in Path("network.h").read_text()


@pytest.mark.figures
def test_prune_and_explain_write_their_files(cli):
    cli("train CartPole-v1 --seed 0 --out run")
    out, err = cli("prune run --timesteps 50e3 --workers 1 --json")
    assert json.loads(out)["links"] < 8
    assert "links  score" in err
    assert Path("run/pruned.png").exists()
    out, err = cli("explain run/pruned.json --episodes 2 --latex --workers 1")
    assert "Pole Angular Velocity" in out
    assert r"\begin{aligned}" in out
    assert "4 of 4" in err
    assert Path("run/explanation.png").exists()


def test_held_out_env_and_baselines_on_the_command_line(cli):
    options = "--eval-env-kwarg g=12 --baseline random"
    out, _ = cli(f"train Pendulum-v1 --seed 0 --generations 2 --out run {options}")
    assert "held-out Pendulum-v1 (optimistic" in out
    assert "Score on the training env: -" in out
    assert "Baseline random: -" in out
    out, _ = cli("resume run --generations 3 --json")
    assert json.loads(out)["training_score"] < 0
    out, _ = cli("evaluate run --episodes 3 --baseline run --json --workers 1")
    assert json.loads(out)["baselines"]["run"]["difference"] == 0
