"""`PastChampion`: an item of `NeatAgent.champions`."""

from dataclasses import dataclass, field

from neat_gym.nn.inference import BaseNetwork
from neat_gym.storage.champion import SavedChampion


@dataclass(frozen=True, eq=False)
class PastChampion:
    """A champion that a run has had. It is accepted wherever one is, as in `NeatAgent.load`.

    Attributes:
        generation: The generation in which it became the champion.
        timesteps: The run's env steps by then.
        score: Its validated score in that generation.
        network: Its `Network`.
    """

    generation: int
    timesteps: int
    score: float
    network: BaseNetwork = field(repr=False)
    champion: SavedChampion = field(repr=False)

    def saved_champion(self) -> SavedChampion:
        return self.champion
