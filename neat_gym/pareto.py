"""`ParetoFront`: the sizes and scores that pruning has found."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

from neat_gym.errors import NeatGymError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from neat_gym.nn.inference import BaseNetwork
    from neat_gym.storage.champion import SavedChampion


@dataclass(frozen=True, eq=False)
class ParetoPoint:
    """One pruned network. An agent's is accepted wherever a champion is, as in `NeatAgent.load`.

    Attributes:
        links: Its number of enabled links.
        score: Its mean score on episodes, or its loss on samples, that took no part in the search.
        standard_error: That of `score`, if it is known.
        method: "original", "distillation", or "evolution" after a search on true returns.
        network: Its `Network`.
    """

    links: int
    score: float
    standard_error: float | None
    method: str
    network: BaseNetwork = field(repr=False)
    champion: SavedChampion | None = field(default=None, repr=False)

    def saved_champion(self) -> SavedChampion:
        if self.champion is None:
            raise NeatGymError(
                "This ParetoPoint is from Network.prune, and has no env. Use its network."
            )
        return self.champion


class ParetoFront(Sequence[ParetoPoint]):
    """The points that no smaller one outscores, from the smallest to the largest.

    Attributes:
        candidates: All networks that were tried, including the dominated ones.
        selected: The one that `prune` returned.
        score_name: What the scores are, and what they were measured on.
    """

    def __init__(
        self, candidates: Iterable[ParetoPoint], selected: ParetoPoint, score_name: str, sign: int
    ) -> None:
        self.candidates = sorted(candidates, key=lambda point: (point.links, -sign * point.score))
        self.selected = selected
        self.score_name = score_name
        self._points: list[ParetoPoint] = []
        best_score = -float("inf")
        for point in self.candidates:
            if sign * point.score > best_score:
                best_score = sign * point.score
                self._points.append(point)

    def __len__(self) -> int:
        return len(self._points)

    @overload
    def __getitem__(self, index: int) -> ParetoPoint: ...
    @overload
    def __getitem__(self, index: slice) -> list[ParetoPoint]: ...
    def __getitem__(self, index: Any) -> Any:
        return self._points[index]

    def __str__(self) -> str:
        lines = [f"Links  {self.score_name}"]
        for point in self.candidates:
            if point in self._points or point is self.selected or point.method == "original":
                error = "" if point.standard_error is None else f" ± {point.standard_error:.2g}"
                marker = ", selected" if point is self.selected else ""
                lines.append(f"{point.links:5,}  {point.score:.6g}{error} ({point.method}{marker})")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<ParetoFront: {len(self)} points; selected {self.selected}>"

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the score against the number of links.

        Args:
            ax: The axes to draw on; by default, those of a new figure.

        Returns:
            The axes.
        """
        from neat_gym.plots.pareto import plot_pareto_front

        return plot_pareto_front(self.candidates, self._points, self.selected, self.score_name, ax)
