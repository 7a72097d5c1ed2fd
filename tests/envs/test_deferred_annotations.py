"""Annotations that name a type which is imported only for a type checker."""

import abc
import functools
import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypedDict

import gymnasium as gym
import pytest
from toy_envs import ComparisonEnv

from neat_gym import NeatAgent
from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.envs.source.signatures import accepts_arguments
from neat_gym.pickling import serialize

if TYPE_CHECKING:
    import fractions
    from decimal import Decimal


def create_annotated_env_class():
    """Return a local class, which is pickled by value, with every form of annotation."""
    type Price = Decimal | None

    def wrap_function(function):
        @functools.wraps(function)
        def call_function(*arguments: Decimal):
            return function(*arguments)

        return call_function

    class CallableDecorator:
        def __init__(self, function):
            functools.update_wrapper(self, function)

        def __call__(self, value: Decimal):
            return self.__wrapped__(value)

    @dataclass
    class Order:
        price: Decimal = 1
        history: list[fractions.Fraction] = field(default_factory=list)

    @dataclass(frozen=True, slots=True)
    class Fee:
        amount: Decimal | None = 1

    class Quote(NamedTuple):
        price: Decimal

    class Row(TypedDict):
        price: Decimal

    class Priced(Protocol):
        price: Decimal

    class Account[Amount: Decimal](abc.ABC):  # noqa: B024
        def convert_value[Other: Decimal](self, value: Other) -> Amount:
            return value

    @CallableDecorator
    def get_identity(value: Decimal):
        return value

    class AnnotatedEnv(ComparisonEnv):
        balance: Decimal
        protocol = Priced

        def __init__(self, price: Price = 1):
            super().__init__()
            self.parts = Order(), Fee(), Quote(price), Row(price=price), Account()

        @staticmethod
        def get_static(value: Decimal) -> fractions.Fraction:
            return value

        @classmethod
        def get_by_class(cls, value: gym.MissingName):
            return value

        @property
        def price(self) -> Decimal:
            return Order().price * Fee().amount * Quote(1).price * Row(price=1)["price"]

        @functools.cached_property
        def cached_price(self) -> Decimal:
            return get_identity(1)

        @wrap_function
        def get_decorated(self, value: "Decimal" | None):  # noqa: UP037
            return value

        def compute_reward(self, action: Decimal):
            def scale_value(value: Decimal) -> Decimal:
                return Account().convert_value(self.get_static(self.get_by_class(value)))

            factor = self.get_decorated(self.price * self.cached_price)
            return scale_value(super().compute_reward(action)) * factor

    return AnnotatedEnv


def test_annotated_class_runs_in_another_process():
    env_class = create_annotated_env_class()
    initial_fingerprint = compute_fingerprint(env_class)
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)().price)"
    result = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}; {program}"],
        input=serialize(env_class),
        capture_output=True,
        check=False,
    )
    assert result.stdout.strip() == b"1", result.stderr.decode()
    assert compute_fingerprint(env_class) == initial_fingerprint


def test_annotations_that_can_be_evaluated_are_kept():
    def double_value(value: int) -> float:
        return 2.0 * value

    assert pickle.loads(serialize(double_value)).__annotations__ == {"value": int, "return": float}


def test_signature_check_does_not_evaluate_annotations():
    env = create_annotated_env_class()()
    assert accepts_arguments(type(env), price=2)
    assert accepts_arguments(env.get_decorated, 1)
    assert accepts_arguments(env.get_by_class, 1)
    assert accepts_arguments(type(env.parts[0]), price=2)
    assert not accepts_arguments(env.get_static)


@pytest.mark.parametrize("form", ["class", "instance", "factory"])
def test_annotated_env_keeps_the_workers(form):
    env_class = create_annotated_env_class()

    class AnnotatedWrapper(gym.RewardWrapper):
        def reward(self, reward: Decimal) -> Decimal:
            return reward

    def make_env(price: Decimal = 1) -> Decimal:
        return AnnotatedWrapper(env_class(price))

    env = {"class": env_class, "instance": make_env(), "factory": make_env}[form]
    assert "2 workers" in NeatAgent(env, seed=0, workers=2).rollout


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("eager_workers")
def test_annotated_functions_give_the_same_run_on_workers():
    def compute_fitness(episode: Decimal) -> Decimal:
        return episode.rewards.sum()

    def check_agent(agent: Decimal) -> Decimal:
        return None

    def train_agent(worker_count):
        env = create_annotated_env_class()()
        agent = NeatAgent(env, seed=0, workers=worker_count, fitness=compute_fitness)
        return agent.learn(generations=3, callback=check_agent)

    agent = train_agent(2)
    assert agent.history == train_agent(1).history
    assert pickle.loads(pickle.dumps(agent)).history == agent.history
