"""The size of exported C headers on a Cortex-M4F. It needs Debian's gcc-arm-none-eabi."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.reporting import ROOT_DIRECTORY, publish_section
from envs.drone import Drone
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_table

COMPILER = "arm-none-eabi-gcc"
FLAGS = "-Os -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16"
SHIPPED_CHAMPIONS = "cart-pole", "pendulum", "hopper-small", "half-cheetah"
SOURCE = """
#include "policy.h"

int act(policy_state *state, const policy_number *observation, policy_number *action) {
    return policy_act(state, observation, 0, action);
}
"""


def measure_header(agent: NeatAgent, directory: Path) -> list[str]:
    """Return the links, the lines, and the bytes of flash without and with library functions."""
    agent.export(directory / "policy.h")
    (directory / "act.c").write_text(SOURCE)

    def measure_flash(options: str) -> str:
        command = f"{COMPILER} {FLAGS} -Wall -Werror act.c -o output {options}"
        subprocess.run(command.split(), cwd=directory, check=True)
        table = subprocess.check_output(["arm-none-eabi-size", directory / "output"], text=True)
        text_size, data_size = map(int, table.splitlines()[1].split()[:2])
        return f"{text_size + data_size:,}"

    return [
        f"{agent.champion.genome.complexity()[1]:,}",
        f"{len((directory / 'policy.h').read_text().splitlines()):,}",
        measure_flash("-c"),
        measure_flash("-nostartfiles --specs=nano.specs -Wl,--gc-sections,--entry=act -lm"),
    ]


def main() -> None:
    agents = {"Drone, pruned": NeatAgent(Drone, seed=500).learn(30_000_000).prune()}
    for name in SHIPPED_CHAMPIONS:
        agents[f"`agents/{name}.json`"] = NeatAgent.load(ROOT_DIRECTORY / "agents" / f"{name}.json")
    with TemporaryDirectory() as directory:
        rows = [[name, *measure_header(agent, Path(directory))] for name, agent in agents.items()]
    version = subprocess.check_output([COMPILER, "-dumpversion"], text=True).strip()
    publish_section(
        "microcontroller",
        [],
        f"Each header is compiled by `{COMPILER} {FLAGS}`, version {version}. Sizes are bytes of "
        "flash memory. The last column adds the functions of newlib that it calls, such as "
        "`tanhf`. The code was not run on such a processor.",
        format_table(["Champion", "Links", "Lines", "Bytes", "With newlib"], rows),
    )


if __name__ == "__main__":
    main()
