"""RLtools' SAC, in a process of its own.

It compiles a C++ module that links to Python's shared library, which must be on `LD_LIBRARY_PATH`
when the process starts. It also refuses to load MKL beside PyTorch.
"""

import json
import os
import subprocess
import sys
import sysconfig

import gymnasium as gym
import numpy as np

from benchmarks.curves import CurveRecorder

MAX_STEPS = 200_000
WARM_UP_STEPS = 5000
"""Of random actions, as is usual for SAC on MuJoCo. RLtools' default is one batch, of 100."""


def train_rltools(env_id: str, seed: int, stop_score: float) -> list:
    """Return the curve of a run that ends after `MAX_STEPS`, or once it reaches `stop_score`."""
    library_paths = [sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH", "")]
    process = subprocess.run(
        [sys.executable, "-m", __name__, env_id, str(seed), str(stop_score)],
        env=os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(library_paths)},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(process.stdout.splitlines()[-1])


def _train_in_this_process(env_id: str, seed: int, stop_score: float) -> list:
    from rltools import SAC

    def create_env() -> gym.Env:
        env = gym.make(env_id)
        env.reset(seed=seed)
        return env

    module = SAC(
        create_env,
        enable_evaluation=False,
        interface_name=env_id.replace("-", "_"),
        STEP_LIMIT=MAX_STEPS,
        N_WARMUP_STEPS=WARM_UP_STEPS,
    )
    state = module.State(seed)

    def select_action(observation: np.ndarray) -> np.ndarray:
        return state.action(observation.astype(np.float32))

    recorder = CurveRecorder(env_id)
    for steps in range(1, MAX_STEPS + 1):
        state.step()
        recorder.record_if_due(steps, select_action)
        if recorder.last_point.score >= stop_score:
            break
    return recorder.curve


if __name__ == "__main__":
    print(json.dumps(_train_in_this_process(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))))
