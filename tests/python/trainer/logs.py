"""Made-up logs, and what the tests of the trainer share."""

from pathlib import Path

import numpy as np

import sparsefluid as fluid

QUICK = ("--epochs=2", "--rate=0.1", "--l2=0.01")


def write(content, name="data.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def clicks(rows=600, seed=0):
    """Only the pair of ids tells the label, so only the vectors can learn it."""
    users, items = np.random.default_rng(seed).integers(0, 6, (2, rows))
    lines = [f"{u},i{i},{(u + i) % 2}" for u, i in zip(users, items, strict=True)]
    return "\n".join(["user,item,label", *lines, ""])


SHOP = ("--label=bought", "--numeric=price", "--bags=tags:|", "--weight=count", "--ignore=day")


def shop(rows=800, seed=0, users=40):
    """Has a column of each role, and noisy labels."""
    random, lines = np.random.default_rng(seed), ["day,user,tags,price,count,bought"]
    for row in range(rows):
        user, tags = random.integers(users), random.choice(list("abcde"), random.integers(3))
        price = round(random.uniform(1, 9), 2)
        bought = user % 2 + ("a" in tags) - price / 4 + random.normal(0, 0.5) > -0.5
        cells = row * 10 // rows, user if row % 17 else "", "|".join(tags), price if row % 9 else ""
        lines.append(",".join(map(str, [*cells, 1 + row % 3, int(bought)])))
    return "\n".join([*lines, ""])


EVERY_KIND = {"ids": ["user", "flag"], "numeric": ["price", "sizes"], "epochs": 4, "rate": 0.2}
EVERY_KIND |= {"bags": {"tags": "|", "seen": " "}, "l2": 0.001, "progress": False}


def every_kind(rows, seed=0):
    """Dicts with missing cells, empty bags and a long one. Another seed has unseen ids too."""
    random = np.random.default_rng(seed)
    return [
        {
            "user": f"u{user}" if row % 11 else None,
            "flag": bool(user % 3),
            "price": float(random.integers(9)) if row % 7 else None,
            "sizes": random.normal(size=random.integers(4)).tolist(),
            "tags": random.choice(list("abcdef"[: 4 + 2 * seed]), random.integers(4)).tolist(),
            "seen": list(map(str, random.integers(30, size=150 if row == 5 else 2))),
            "y": user % 2,
            "score": user / 7,
        }
        for row, user in enumerate(random.integers(20 + 9 * seed, size=rows).tolist())
    ]


RETRIEVAL = ("--task=retrieval", "--user=user", "--item=item")
BRIEF = ("--epochs=3", "--width=16", "--temperature=0.13")


def purchases(users=range(200), seed=0, each=8):
    """User N buys only items of the genre N % 5, which has the 30 items whose numbers end alike."""
    random, lines = np.random.default_rng(seed), ["user,item,genre,club,price,plays"]
    for user in users:
        for item in random.choice(30, each, replace=False) * 5 + user % 5:
            lines.append(f"u{user},i{item},g{item % 5}|all,c{user % 5},{item % 7},{1 + item % 3}")
    return "\n".join([*lines, ""])


def weights_in(folder):
    """Rows go by key, since a load may leave them in another order."""
    scope = fluid.Scope()
    with fluid.scope_guard(scope):
        fluid.io.load_inference_model(folder, fluid.Executor(fluid.CPUPlace()))
    table = scope.var("weights.ids").get_selected_rows()
    dense = {path.name: path.read_bytes() for path in Path(folder).glob("weights.*")}
    return dense | {"weights.ids": (keys := sorted(table), table.lookup(keys).tobytes())}
