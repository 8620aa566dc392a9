"""Base classes for a script that prints slot text, to be a dataset's pipe command."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .._feeding._readers import groups_of
from .._types import positive

__all__ = ["DataGenerator", "MultiSlotDataGenerator", "MultiSlotStringDataGenerator"]

Sample = Iterable[tuple[str, Sequence[Any]]]


class DataGenerator:
    """A subclass defines `generate_sample`, and its script calls `run_from_stdin`.

    A sample has a (name, values) pair for each of the dataset's variables, in their order. Values
    are numbers, or strings that spell them.
    """

    batch_size_ = 32

    def generate_sample(self, line: Any) -> Callable[[], Iterable[Sample | None]]:
        """Returns a function that yields the line's samples. None stands for no sample."""
        raise NotImplementedError(f"{type(self).__name__} must define generate_sample")

    def generate_batch(self, samples: list[Sample]) -> Callable[[], Iterable[Sample]]:
        """Returns a function that yields the samples. A subclass may change them first."""
        return lambda: samples

    def set_batch(self, batch_size: int) -> None:
        """Sets how many samples `generate_batch` gets at a time."""
        self.batch_size_ = positive(batch_size, "batch_size")

    def run_from_stdin(self) -> None:
        """Prints the samples of each line of the standard input, unless the line is empty."""
        self._print(self._samples_from_stdin())

    def run_from_memory(self) -> None:
        """Prints the samples of `generate_sample(None)`."""
        self._print(self.generate_sample(None)())

    def _samples_from_stdin(self) -> Iterator[Sample | None]:
        for number, line in enumerate(sys.stdin, 1):
            line = line.removeprefix("\ufeff").replace("\r\n", "\n")
            try:
                yield from () if line == "\n" else self.generate_sample(line)()
            except Exception:
                print(f"generate_sample failed on line {number} of its input", file=sys.stderr)
                raise

    def _print(self, samples: Iterable[Sample | None]) -> None:
        first_names = None
        present = (sample for sample in samples if sample is not None)
        for group in groups_of(self.batch_size_, present, drop_last=False):
            for sample in self.generate_batch(group)():
                names, text = _names_and_text(sample)
                first_names = first_names or names
                if names != first_names:
                    raise ValueError(f"a sample has the slots {names}, but the first {first_names}")
                sys.stdout.write(text)


class MultiSlotDataGenerator(DataGenerator):
    """Fluid's name for a generator of numbers."""


class MultiSlotStringDataGenerator(DataGenerator):
    """Fluid's name for a generator of strings."""


def _names_and_text(sample: Sample) -> tuple[list[str], str]:
    names: list[str] = []
    words: list[Any] = []
    try:
        for name, values in sample:
            names.append(name)
            words.append(len(values))
            words.extend(values)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"a sample must be like [('ids', [7, 9]), ('label', [1])]: {error}"
        ) from None
    return names, " ".join(map(str, words)) + "\n"
