"""Learns word vectors from any text file, by predicting each word from the four before it.

python examples/word2vec.py book.txt --near king
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import common
import sparsefluid as fluid
from common import Data
from sparsefluid import layers

CONTEXT = 4
WIDTH = 32
HIDDEN = 128
BATCH = 128
NEGATIVES = 64
NEAREST = 5


@dataclass(frozen=True)
class CountedData(Data):
    counts: common.Array  # Of each word in the text.

    def take(self, rows: common.Array) -> common.Feed:
        return super().take(rows) | {"counts": self.counts}


def ngrams_of(words: list[str], id_of: dict[str, int]) -> Data:
    """Every run of CONTEXT + 1 words. The words that have no id share the next one."""
    ids = np.array([id_of.get(word, len(id_of)) for word in words])
    ngrams = np.lib.stride_tricks.sliding_window_view(ids, CONTEXT + 1)
    columns = {f"word{i}": ngrams[:, i] for i in range(CONTEXT + 1)}
    return CountedData(columns, np.zeros(len(ngrams), bool), np.bincount(ids, None, len(id_of) + 1))


def build_loss(known: int, is_sparse: bool) -> fluid.Variable:
    *context, next_word = (layers.data(f"word{i}", [1], dtype="int64") for i in range(CONTEXT + 1))
    # One name, so one table. Its four sparse gradients are joined by a `sum` op.
    vectors = [
        layers.embedding(word, [known + 1, WIDTH], is_sparse=is_sparse, param_attr="vectors")
        for word in context
    ]
    hidden = layers.fc(layers.concat(vectors, axis=1), HIDDEN, act="sigmoid")

    # The next word competes with a few that are drawn for the batch, and not with all the others.
    counts = fluid.data("counts", [known + 1], "int64")
    drawn, drawn_logs, next_logs = layers.sample_by_count(counts, NEGATIVES, ids=next_word)
    right, wrong = (
        layers.embedding(ids, [known + 1, HIDDEN], is_sparse=is_sparse, param_attr="outputs")
        for ids in (next_word, drawn)
    )
    loss = layers.mean(
        layers.sampled_softmax(hidden, right, wrong, next_word, drawn, next_logs, drawn_logs)
    )
    fluid.optimizer.Adagrad(0.05).minimize(loss)
    return loss


def build_neighbours(known: int) -> fluid.Variable:
    """The ids of the words that are nearest to each query by cosine, less its unwanted ones."""
    query = layers.data("query", [1], dtype="int64")
    unwanted = layers.data("unwanted", [1], dtype="int64", lod_level=1)
    vector = layers.embedding(query, [known + 1, WIDTH], param_attr="vectors")
    table = layers.l2_normalize(layers.slice(query.block.var("vectors"), [0], [0], [known]), axis=1)
    return layers.search_top_k(vector, table, NEAREST, exclude=unwanted)[1]


def main() -> None:
    parser = common.parser(__doc__, "word2vec", epochs=5)
    parser.add_argument("file", type=Path)
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument("--words", type=int, default=2000, help="the size of the vocabulary")
    parser.add_argument("--near", nargs="+", type=str.lower, help="words to find neighbours of")
    parser.add_argument("--dense", action="store_true", help="use a dense gradient, to compare")
    args = parser.parse_args()

    try:
        words = common.words_of(args.file.read_text(args.encoding))[: args.rows]
    except (OSError, LookupError, UnicodeError) as error:
        parser.error(f"cannot read {args.file} with --encoding {args.encoding}: {error}")
    if len(words) <= CONTEXT:
        parser.error(f"the text has {len(words)} words, and needs at least {CONTEXT + 1}")
    known = [word for word, _ in Counter(words).most_common(args.words)]
    id_of = {word: rank for rank, word in enumerate(known)}
    queries = args.near or known[:5]
    if rare := [word for word in queries if word not in id_of]:
        parser.error(f"not among the {len(known)} most common words: {', '.join(rare)}")

    exe = common.executor(args.device)
    loss = build_loss(len(known), is_sparse=not args.dense)
    common.train(exe, loss, ngrams_of(words, id_of), BATCH, args.epochs)

    nearest = common.save_and_load(
        exe, args.model, ["query", "unwanted"], build_neighbours(len(known))
    )
    (args.model / "words.txt").write_text("\n".join(known) + "\n", "utf-8")
    asked = [id_of[word] for word in queries]
    found = nearest({"query": asked, "unwanted": (asked, np.arange(len(asked) + 1))})
    for word, ids in zip(queries, found, strict=True):
        print(f"near {word}: {' '.join(known[i] for i in ids if i >= 0)}")


if __name__ == "__main__":
    main()
