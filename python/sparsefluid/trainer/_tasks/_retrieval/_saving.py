"""A trained model that recommends, as it is served: one table of final vectors, and a catalog."""

import numpy as np

import sparsefluid as fluid

from ..._dataset._pairs import Pairs
from ..._dataset._vocabulary import Vocabulary, ids_of
from ..._models import _towers
from ..._models._catalog import Catalog
from ..._models._description import Description
from ..._models._networks import TABLE
from ..._reading._samples import offsets_and_items
from ..._training._saving import Servable
from ..._using._recommender import Recommender
from ._learner import TowerLearner


class Served:
    """All ranks make one, and each has the whole of it. The features keep their trained rows."""

    def __init__(
        self, learner: TowerLearner, pairs: Pairs, description: Description, vocabulary: Vocabulary
    ) -> None:
        self._description = description
        self._program, startup, self._scope = fluid.Program(), fluid.Program(), fluid.Scope()
        with fluid.program_guard(self._program, startup), fluid.unique_name.guard():
            self._vectors = _towers.rows_of("keys", learner.settings.width)
        self._executor = fluid.Executor(fluid.CPUPlace())
        self._executor.run(startup, scope=self._scope)

        sides, encoder = (pairs.users, pairs.items), description.encoder()
        features = np.unique(np.concatenate([offsets_and_items(it.features)[1] for it in sides]))
        vectors = *learner.learnt().final(learner.settings.smoothing), learner.rows_of(features)
        all_keys = pairs.users.keys, pairs.items.keys, features
        self._table = self._scope.var(TABLE).get_selected_rows()
        for keys, rows in zip(all_keys, vectors, strict=True):
            self._table.assign(keys, rows)
        self.key_count = sum(map(len, all_keys))
        self._catalog = Catalog.of(pairs, *(ids_of(vocabulary, encoder, it.keys) for it in sides))

    def recommender(self) -> Recommender:
        return Recommender(self._description, self._catalog, self._table, fluid.CPUPlace())

    def servable(self) -> Servable:
        program = self._program, ["keys"], self._vectors, self._executor, self._scope
        files = self._catalog.files(self._description)
        return Servable(self._description, *program, files, is_sharded=False)
