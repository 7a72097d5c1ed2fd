"""Two poles of different lengths on one cart: the benchmark of the 2002 NEAT paper.

The step functions are written as twins. The env runs the same functions, compiled for scalars.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.envs.twin import Lanes, Rows, Twin, helper
from neat_gym.envs.twins.mechanics import RK4_STAGES
from neat_gym.errors import NeatGymError
from neat_gym.nn.jit import kernel

# SI units, with angles in radians.
GRAVITY = -9.8
HINGE_FRICTION = 2e-6
MAX_FORCE = 10.0
TIME_STEP = 0.01
CART_MASS = 1.0
LONG_POLE_MASS = 0.1
LONG_POLE_HALF_LENGTH = 0.5
SHORT_POLE_MASS = 0.01
SHORT_POLE_HALF_LENGTH = 0.05
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(36)

DAMPING_STEPS = 1000
DAMPING_WINDOW = 100
"""The damping reward sums the oscillation of this many last steps."""

_TEST_STEPS = 1000
_LONG_TEST_STEPS = 100_000
_MIN_PASSED_STARTS = 200

Motion = tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]
"""The cart's position and velocity, then the angle and angular velocity of the long pole and of
the short pole; or the derivatives of these six."""

# The state begins with a `Motion`. With damping, the step count follows, and then the oscillation
# of each step in the window, oldest first.
_MOTION_SIZE = 6
_STEP_COUNT_INDEX = _MOTION_SIZE
_OBSERVATION_SCALES = (1 / 4.8, 1 / 2, 1 / 0.52, 1 / 2, 1 / 0.52, 1 / 2)
_OBSERVATION_NAMES = (
    "cart",
    "cart speed",
    "long pole",
    "long pole spin",
    "short pole",
    "short pole spin",
)

_GRID_FRACTIONS = np.array([*itertools.product([0.05, 0.25, 0.5, 0.75, 0.95], repeat=4)])
GRID_STATES = (2 * _GRID_FRACTIONS - 1) * [2.16, 1.35, 0.0628, 0.150]
"""(625, 4): the paper's test states of the cart and the long pole."""


@helper
def _compute_pole_terms(
    angle: Lanes, angular_velocity: Lanes, mass: float, half_length: float
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return a pole's force on the cart, its effective mass, its cosine, and its drift.

    The drift is the sum of the friction and gravity terms of its angular acceleration.
    """
    sin = np.sin(angle)
    cos = np.cos(angle)
    drift = angular_velocity * (HINGE_FRICTION / (mass * half_length)) + GRAVITY * sin
    force = mass * half_length * angular_velocity**2 * sin + 0.75 * mass * cos * drift
    return force, mass * (1 - 0.75 * cos**2), cos, drift


@helper
def _compute_derivatives(motion: Motion, force: Lanes) -> Motion:
    """Return the time derivatives of `motion` under `force`, by Wieland's equations."""
    _, velocity, long_angle, long_velocity, short_angle, short_velocity = motion
    long_force, long_mass, long_cos, long_drift = _compute_pole_terms(
        long_angle, long_velocity, mass=LONG_POLE_MASS, half_length=LONG_POLE_HALF_LENGTH
    )
    short_force, short_mass, short_cos, short_drift = _compute_pole_terms(
        short_angle, short_velocity, mass=SHORT_POLE_MASS, half_length=SHORT_POLE_HALF_LENGTH
    )
    acceleration = (force + long_force + short_force) / (CART_MASS + long_mass + short_mass)
    return (
        velocity,
        acceleration,
        long_velocity,
        (acceleration * long_cos + long_drift) * (-0.75 / LONG_POLE_HALF_LENGTH),
        short_velocity,
        (acceleration * short_cos + short_drift) * (-0.75 / SHORT_POLE_HALF_LENGTH),
    )


@helper
def _extrapolate_motion(motion: Motion, derivatives: Motion, duration: float) -> Motion:
    return (
        motion[0] + duration * derivatives[0],
        motion[1] + duration * derivatives[1],
        motion[2] + duration * derivatives[2],
        motion[3] + duration * derivatives[3],
        motion[4] + duration * derivatives[4],
        motion[5] + duration * derivatives[5],
    )


@helper
def _simulate_cart(state: Rows, action: Rows, observation: Rows, stride: int) -> Lanes:
    """Take two RK4 steps, observe every `stride`th value, and return whether balancing failed."""
    force = MAX_FORCE * np.minimum(np.maximum(action[0], -1.0), 1.0)
    motion = (state[0], state[1], state[2], state[3], state[4], state[5])
    for _ in range(2):
        initial_motion = motion
        stage_motion = motion
        for weight, next_offset in RK4_STAGES:
            derivatives = _compute_derivatives(stage_motion, force)
            motion = _extrapolate_motion(motion, derivatives, weight * TIME_STEP)
            stage_motion = _extrapolate_motion(initial_motion, derivatives, next_offset * TIME_STEP)
    for index in range(_MOTION_SIZE):
        state[index] = motion[index]
    for index in range(0, _MOTION_SIZE, stride):
        observation[index // stride] = state[index] * _OBSERVATION_SCALES[index]
    is_off_track = abs(motion[0]) > MAX_POSITION
    return is_off_track | (abs(motion[2]) > MAX_ANGLE) | (abs(motion[4]) > MAX_ANGLE)


def step_with_velocities(state: Rows, action: Rows, observation: Rows) -> tuple[Lanes, Lanes]:
    has_failed = _simulate_cart(state, action, observation, stride=1)
    return 1.0 - has_failed, has_failed


def step_without_velocities(state: Rows, action: Rows, observation: Rows) -> tuple[Lanes, Lanes]:
    has_failed = _simulate_cart(state, action, observation, stride=2)
    return 1.0 - has_failed, has_failed


def step_with_damping(state: Rows, action: Rows, observation: Rows) -> tuple[Lanes, Lanes]:
    """Step without velocities, with Gruau's damping fitness as the reward."""
    has_failed = _simulate_cart(state, action, observation, stride=2)
    step_count = state[_STEP_COUNT_INDEX] + (1.0 - has_failed)
    state[_STEP_COUNT_INDEX] = step_count
    oscillation = abs(state[0]) + abs(state[1]) + abs(state[2]) + abs(state[3])
    window_sum = oscillation
    for index in range(_STEP_COUNT_INDEX + 1, _STEP_COUNT_INDEX + DAMPING_WINDOW):
        state[index] = state[index + 1]
        window_sum = window_sum + state[index]
    state[_STEP_COUNT_INDEX + DAMPING_WINDOW] = oscillation
    terminated = has_failed | (step_count >= DAMPING_STEPS)
    stability = terminated * (step_count > DAMPING_WINDOW) * 0.75 / np.maximum(window_sum, 1e-6)
    return 0.1 * (1.0 - has_failed) / DAMPING_STEPS + 0.9 * stability, terminated


_SCALAR_KERNELS = {
    function: kernel(function)
    for function in (step_with_velocities, step_without_velocities, step_with_damping)
}


class DoublePoleEnv(gym.Env[np.ndarray, np.ndarray]):
    """Balance a 1 m pole and a 0.1 m pole on one cart.

    Actions: the force on the cart, from -1 to 1 for -10 N to 10 N, held for 0.02 s.

    Observations: x / 4.8 and x' / 2, then each pole's angle / 0.52 and angular velocity / 2, the
    long pole first. Without velocities, only the three positions.

    Rewards: 1 for each balanced step. With `damping`, the paper's fitness, which penalizes
    oscillation: 0.1 t / 1000 in total for t balanced steps, and if t > 100 a final 0.9 * 0.75 / S.
    S sums |x| + |x'| + |angle| + |angular velocity| of the long pole over the last 100 steps.

    Start: at rest, with the long pole tilted by `tilt` degrees.

    End: when the cart passes 2.4 m or a pole 36 degrees, or after 1,000 steps with `damping`.

    Args:
        velocities: Whether velocities are observed.
        damping: Whether to use the damping reward. By default, it is used without velocities.
        tilt: The initial angle in degrees: 1 as in the paper; its author's code uses 4.
        grid: Whether to start from one of the paper's 625 test states, chosen by the seed.
        render_mode: None or "rgb_array".

    Raises:
        NeatGymError: If both `damping` and `velocities` are true.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(
        self,
        velocities: bool = True,
        damping: bool | None = None,
        tilt: float = 1.0,
        grid: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.damping = not velocities if damping is None else damping
        if self.damping and velocities:
            raise NeatGymError("The damping reward is for velocities=False.")
        self.tilt = float(tilt)
        self.grid = grid
        self.render_mode = render_mode
        self.deterministic = not grid
        self.champion_test = self._run_generalization_test if self.damping else None
        self._stride = 1 if velocities else 2
        if self.damping:
            self._step_function = step_with_damping
        else:
            self._step_function = step_with_velocities if velocities else step_without_velocities
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (_MOTION_SIZE // self._stride,))
        self.observation_names = _OBSERVATION_NAMES[:: self._stride]
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,))
        self.action_names = ("force",)
        damping_size = 1 + DAMPING_WINDOW if self.damping else 0
        self.state = np.zeros(_MOTION_SIZE + damping_size)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = np.zeros_like(self.state)
        self.state[2] = math.radians(self.tilt)
        if self.grid:
            index = self.np_random.integers(len(GRID_STATES)) if seed is None else seed
            self.state[:4] = GRID_STATES[index % len(GRID_STATES)]
        scaled_motion = self.state[:_MOTION_SIZE] * _OBSERVATION_SCALES
        return scaled_motion[:: self._stride].astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation = np.empty(_MOTION_SIZE // self._stride, np.float32)
        force = np.array(action, float).reshape(1)
        reward, terminated = _SCALAR_KERNELS[self._step_function](self.state, force, observation)
        return observation, reward, terminated, False, {}

    def render(self) -> Any:
        from neat_gym.envs.drawing import draw_cart  # Pillow is slow to import.

        if self.render_mode is None:
            return None
        poles = [
            (self.state[2], 2 * LONG_POLE_HALF_LENGTH),
            (self.state[4], 2 * SHORT_POLE_HALF_LENGTH),
        ]
        return draw_cart(self.state[0], MAX_POSITION, poles)

    def compiled_twin(self) -> Twin:
        """Return the twin that runs this env's step function."""
        high = [2.5, 2, 0.65, 2, 0.65, 2]
        low = [-limit for limit in high]
        if self.damping:
            low += [0] * (1 + DAMPING_WINDOW)
            high += [DAMPING_STEPS] + [1] * DAMPING_WINDOW
        return Twin(self._step_function, low, high)

    def _run_generalization_test(self, play: Callable[..., np.ndarray]) -> float:
        """Score a champion by the paper's test, since the damping reward only guides the search.

        Args:
            play: `play(seeds, horizon, **env_kwargs)` gives the champion's return for each seed.

        Returns:
            The fraction of 1,000 steps that the champion balances. If it balances them all, the
            number of grid states from which it does so too is added. If those are 200 or more,
            the number of steps that it balances in a long episode.
        """
        env_kwargs = {"velocities": False, "damping": False, "tilt": self.tilt}
        (balanced_steps,) = play([0], _TEST_STEPS, **env_kwargs)
        if not balanced_steps >= _TEST_STEPS:  # It may be NaN.
            return balanced_steps / _TEST_STEPS
        grid_steps = play(range(len(GRID_STATES)), _TEST_STEPS, **env_kwargs, grid=True)
        passed_count = np.count_nonzero(grid_steps == _TEST_STEPS)
        if passed_count < _MIN_PASSED_STARTS:
            return 1.0 + float(passed_count)
        return play([0], _LONG_TEST_STEPS, is_real=True, **env_kwargs)[0]
