"""Turns a line of the calls' tables into a case."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from ..case import Case, Draw, Match

Form = Callable[[Any], Any]


def _itself(answer: Any) -> Any:
    return answer


@dataclass(frozen=True)
class Job:
    """Each form takes the family's inputs, which are made when the untimed first call names them.

    Up to its comma, the name is that of a public call or a command. `also` names others that the
    job goes through. The other fields are those of a `Match`.
    """

    name: str
    ours: Form
    peers: dict[str, Form] = field(default_factory=dict)
    read: Form | None = _itself
    read_peer: Form | None = None
    role_of_copy: Literal["peer", "scale"] = "scale"
    also: Sequence[str] = ()
    sizes: tuple[int, int] | None = None  # By default, the family's.


class Family:
    """Makes the inputs of some jobs."""

    sizes = Case.small, Case.large

    def __init__(self, draw: Draw) -> None:
        self.draw, self.random, self.folder = draw, draw.random, draw.folder
        self.size, self.rows, self.width = draw.size, draw.rows, draw.width

    @property
    def bytes(self) -> int:
        """About how many a job moves."""
        return 4 * self.size

    @classmethod
    def cases(cls, jobs: Iterable[Job]) -> list[Case]:
        return [
            Case(
                f"{cls.__name__.lower()} {job.name}",
                partial(cls._match, job),
                (job.name.split(",")[0], *job.also),
                *(job.sizes or cls.sizes),
            )
            for job in jobs
        ]

    @classmethod
    def _match(cls, job: Job, draw: Draw) -> Match:
        inputs = cls(draw)
        peers = {name: partial(form, inputs) for name, form in job.peers.items()}
        ours = partial(job.ours, inputs)
        return Match(ours, {**peers}, job.read, job.read_peer, inputs.bytes, job.role_of_copy)
