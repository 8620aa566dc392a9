"""Learns word vectors from any text file, by predicting each word from the four before it.

python examples/word2vec.py book.txt
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import numpy.typing as npt

import sparsefluid as fluid
from sparsefluid import layers

CONTEXT = 4
WIDTH = 32
HIDDEN = 128
BATCH = 128


def read_ngrams(text: str, most_words: int) -> tuple[npt.NDArray[np.int64], int]:
    """Every run of CONTEXT + 1 words as ids, and the number of ids. Rare words share id 0."""
    words = re.findall(r"\w+", text.lower())
    if len(words) <= CONTEXT:
        raise SystemExit(f"the text has {len(words)} words, and needs at least {CONTEXT + 1}")
    common = Counter(words).most_common(most_words)
    id_of = {word: rank for rank, (word, _) in enumerate(common, start=1)}
    ids = np.array([id_of.get(word, 0) for word in words])
    return np.lib.stride_tricks.sliding_window_view(ids, CONTEXT + 1), len(id_of) + 1


def build_loss(vocabulary: int, is_sparse: bool) -> fluid.Variable:
    *context, next_word = (layers.data(f"word{i}", [1], dtype="int64") for i in range(CONTEXT + 1))
    # One name, so one table. Its four sparse gradients are joined by a `sum` op.
    vectors = [
        layers.embedding(word, [vocabulary, WIDTH], is_sparse=is_sparse, param_attr="vectors")
        for word in context
    ]
    hidden = layers.fc(layers.concat(vectors, axis=1), HIDDEN, act="sigmoid")
    probabilities = layers.fc(hidden, vocabulary, act="softmax")
    return layers.mean(layers.cross_entropy(probabilities, next_word))


def train(
    ngrams: npt.NDArray[np.int64], loss: fluid.Variable, epochs: int, exe: fluid.Executor
) -> Iterator[float]:
    """Yields each epoch's mean loss."""
    fluid.optimizer.Adagrad(0.05).minimize(loss)
    exe.run(fluid.default_startup_program())
    random = np.random.default_rng(0)
    for _ in range(epochs):
        total = 0.0
        for batch in np.split(random.permutation(ngrams), range(BATCH, len(ngrams), BATCH)):
            feed = {f"word{i}": batch[:, i] for i in range(CONTEXT + 1)}
            [value] = exe.run(feed=feed, fetch_list=[loss])
            total += value.item() * len(batch)
        yield total / len(ngrams)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--words", type=int, default=2000, help="the size of the vocabulary")
    parser.add_argument("--dense", action="store_true", help="use a dense gradient, to compare")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()

    try:
        text = args.file.read_text(args.encoding)
    except (OSError, LookupError, UnicodeError) as error:
        parser.error(f"cannot read {args.file} with --encoding {args.encoding}: {error}")
    ngrams, vocabulary = read_ngrams(text, args.words)
    loss = build_loss(vocabulary, is_sparse=not args.dense)
    exe = fluid.Executor(fluid.CUDAPlace(0) if args.device == "cuda" else fluid.CPUPlace())
    for epoch, value in enumerate(train(ngrams, loss, args.epochs, exe), start=1):
        print(f"epoch {epoch}  loss {value:.6f}")


if __name__ == "__main__":
    main()
