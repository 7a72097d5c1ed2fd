"""Matches between a human and a champion, on a page with a button for each legal move."""

from collections.abc import Callable
from html import escape
from http import HTTPStatus
from urllib.parse import urlencode

from neat_gym.games.human_match import HumanMatch
from neat_gym.page.document import render_template
from neat_gym.page.server import Request, Response

_RESTART_KEY = "restart"


class MatchPage:
    """Shows the matches that `create_match` starts, one after another."""

    def __init__(self, title: str, create_match: Callable[[], HumanMatch]) -> None:
        self._title = title
        self._create_match = create_match
        self._match = create_match()
        self._turn_index = 0

    def respond(self, request: Request) -> Response:
        if request.method != "POST":
            return Response(HTTPStatus.OK, self._render_html())
        # A double click, or a button in an outdated tab, is for a turn that is over.
        if request.query.get("turn") == str(self._turn_index):
            self._apply_move(request.query.get("move", ""))
        return Response(HTTPStatus.SEE_OTHER, headers=(("Location", "?"),))

    def _apply_move(self, key: str) -> None:
        moves = {move.key: move for move in self._match.list_moves()}
        if key in moves:
            self._match.make_move(moves[key])
        elif key == _RESTART_KEY:
            self._match = self._create_match()
        self._turn_index += 1

    def _render_html(self) -> bytes:
        match = self._match
        labels = {move.key: move.name or move.key for move in match.list_moves()}
        if match.is_over:
            labels[_RESTART_KEY] = "Play again"
        buttons = []
        for key, label in labels.items():
            query = urlencode({"turn": self._turn_index, "move": key})
            buttons.append(f'<button formaction="?{escape(query)}">{escape(label)}</button>')
        status = match.format_result() if match.is_over else "Your move."
        return render_template(
            "match.html",
            title=escape(self._title),
            board=escape(match.format_state()),
            status=escape(" ".join([*match.messages, status])),
            buttons="".join(buttons),
        )
