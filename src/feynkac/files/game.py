"""Files of kind "game", whose keys are those of `Game`."""

from pydantic import StrictBool

from feynkac.files.control import AbstractSystemFile
from feynkac.files.schema import Statement, Value
from feynkac.files.scope import Scope


class GameFile(AbstractSystemFile):
    players: Value
    symmetric: StrictBool = False

    def statement(self, scope: Scope) -> Statement:
        players = scope.count("players", self.players)
        keywords = self.keywords(scope, ("t", "x"))

        from feynkac.games.problem import Game

        return Game, keywords | {"players": players, "symmetric": self.symmetric}
