"""Collecting what is wrong with a cohort, so that one pass reports all of it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from spikewise.errors import SpikewiseError


@dataclass
class Findings:
    """Problems stop a run. Notes say what was left out or assumed."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_problem(self, origin: str, cause: str) -> None:
        self.problems.append(cause if origin in cause else f"{origin}: {cause}")

    def note_each(self, heading: str, items: Iterable[str]) -> None:
        if listed := list(items):
            self.notes.append(f"{heading} ({len(listed):,}): {'; '.join(listed)}")

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Record a refusal as one more problem, and go on."""
        try:
            yield
        except SpikewiseError as error:
            self.problems.append(str(error))

    def raise_problems(self) -> None:
        if len(self.problems) == 1:
            raise SpikewiseError(self.problems[0])
        if self.problems:
            raise SpikewiseError("\n- ".join([f"{len(self.problems):,} problems:", *self.problems]))
