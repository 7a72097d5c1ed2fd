"""The callback list, periodic tasks, and a population's progress lines."""

import pytest

from neat_gym import Population
from neat_gym.training.callbacks.base import Callback, CallbackList, PeriodicTask


def test_every_callback_is_ended_in_order_even_if_one_raises():
    ended_names = []

    class FailingCallback(Callback):
        def __init__(self, name):
            self.name = name

        def on_training_end(self):
            ended_names.append(self.name)
            raise OSError(self.name)

    with pytest.raises(OSError, match="second"):
        CallbackList([FailingCallback("first"), FailingCallback("second")]).on_training_end()
    assert ended_names == ["first", "second"]


def test_periodic_task_keeps_to_its_time_fraction(monkeypatch):
    clock = {"now": 0.0, "busy": 0.0}
    monkeypatch.setattr("time.monotonic", lambda: clock["now"])

    def run_for_two_seconds():
        clock.update(now=clock["now"] + 2, busy=clock["busy"] + 2)

    task = PeriodicTask(run_for_two_seconds, interval=1, max_time_fraction=0.025)
    for _ in range(10_000):
        clock["now"] += 1
        task.run_if_due()
    assert 0.02 < clock["busy"] / clock["now"] <= 0.025


def test_population_prints_its_last_generation(capsys):
    Population(2, 1, seed=0, workers=1).learn(lambda _: 7, generations=2, progress_bar=True)
    assert capsys.readouterr().err.splitlines()[-1].startswith("generation 2  best 7  species")
