"""What fictitious play records of each stage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PlayedStage:
    """The agents' best responses to one frozen return, measured on fresh paths.

    Attributes:
        terminal_loss: their E |Y_T|^2, summed over agents, in squared units of price.
        clearing_error: the root mean square of their summed rates, as a share of that of the
            rates' summed sizes.
        epsilon: the certified bound on regret, summed over agents, once those rates are cleared.
    """

    terminal_loss: float
    clearing_error: float
    epsilon: float


class Stages(tuple[PlayedStage, ...]):
    """The stages, oldest first. They print as a table."""

    def __repr__(self) -> str:
        rows = [
            f"{number:>5}  {s.terminal_loss:>13.2e}  {s.clearing_error:>14.2e}  {s.epsilon:>8.2e}"
            for number, s in list(enumerate(self, 1))[-20:]
        ]
        header = "stage  terminal loss  clearing error   epsilon"
        return "\n".join([header, *rows]) if rows else "Stages(none)"
