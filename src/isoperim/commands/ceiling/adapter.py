"""Our own classifiers as models, so that `audit`'s proofs apply to them."""

from dataclasses import replace
from typing import Any

import numpy as np

from isoperim.commands.ceiling.classifier import RobustClassifier
from isoperim.commands.ceiling.cores import Fitted, Layered, Planes, Rules
from isoperim.commands.new_rows import check_pixel_scale, codes_among
from isoperim.data.columns import by_name
from isoperim.data.dataset import Dataset
from isoperim.data.dummies import collapsed
from isoperim.models.adapters.base import Adapter
from isoperim.models.affine_map import AffineMap
from isoperim.models.forests.ensemble import Ensemble
from isoperim.models.networks.network import Network, picking
from isoperim.models.structure import Opaque, Structure
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError


class OnStoredRows(Adapter):
    """It takes flat rows as they are stored, and answers with scores."""

    dtype = np.float64
    concurrent = True

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.fitted, self.front = fitted, fitted.front

    @property
    def structure(self) -> Structure:
        return Structure(affine=self.fitted.affine, steady=True, absent_is_zero=True)

    def stored(self, batch: Any) -> Array:
        return np.asarray(batch)

    def read_affine_map(self, batch: Any, precision: float) -> AffineMap:
        core, front = self.fitted.core, self.fitted.front
        assert isinstance(core, Planes)
        # Missing indicators and category embeddings are constants, with no slope.
        slopes = np.pad(front.slopes, (0, len(front.features) - len(front.lines)))
        embeddings = (np.abs(table).max(axis=0) for table in front.tables.values())
        offsets = np.hstack([front.origins * front.slopes, np.ones(len(front.gaps)), *embeddings])
        encoding = picking(front.features, slopes, self.width or batch.size // len(batch))
        return core.network.to_affine_map(0.0).prepend_stage(encoding, offsets)

    def call(self, batch: Any) -> Array:
        return self.fitted.scores(self.stored(batch))

    def parts(self, batch: Any) -> Ensemble | Network:
        core = self.fitted.core
        if isinstance(core, Rules):
            # `predict_proba` is the softmax of the scores, which threshold= applies to.
            return replace(core.ensemble, link="logit", steps=(self.stored, self.fitted.front))
        assert isinstance(core, Layered)
        return replace(core.network, front=self.front)


class OnUsersRows(OnStoredRows):
    """It takes the batches that `audit` gives any model, of data that may be laid out otherwise."""

    keeps_input_dtype = True

    def __init__(self, classifier: RobustClassifier) -> None:
        super().__init__(classifier.fitted)
        self.data = data = classifier.data
        self.name, self.classes = self.fitted.core.describe(), classifier.classes_
        self.columns, self.width, self.white = data.columns, classifier.n_features_in_, data.white
        self._alike = False

    @property
    def structure(self) -> Structure:
        own = super().structure
        return replace(
            own, encoded={**self.data.named_categories}, affine=own.affine and self._alike
        )

    def for_data(self, dataset: Dataset) -> Adapter:
        data = self.data
        check_pixel_scale(data, dataset, "training")
        if data.surface not in (None, dataset.surface):
            raise InputError(f"This classifier is for metric={data.surface!r}. Audit it with that.")
        if dataset.rows.shape[1] != self.width:
            return self
        named = by_name(data.columns, dataset.columns) if data.columns and dataset.columns else []
        places = np.arange(dataset.rows.shape[1]) if None in named or not named else np.array(named)
        groups = {tuple(places[list(members)]) for members in data.dummies.values()}
        coded = {places[n] for n in data.categories}
        if groups != {*dataset.dummies.values()} or coded != dataset.categories.keys():
            return self
        codes = {n: codes_among(data, n, dataset.categories[places[n]]) for n in data.categories}
        return self.with_(_alike=True, front=self.fitted.front.renumbered(places, codes))

    def stored(self, batch: Any) -> Array:
        data = self.data
        if 2 < batch.ndim == len(data.shape) + 1 and batch.shape[1:] != data.shape:
            raise ValueError(f"it takes rows of shape {data.shape}")
        if batch.size != len(batch) * np.prod(data.shape):
            raise ValueError(f"it takes {self.width} values a row")
        if data.named_categories:
            import pandas

            batch = pandas.DataFrame(batch).set_axis(range(batch.shape[1]), axis=1)
            for place in data.named_categories:
                seen, values = pandas.factorize(batch[place])
                batch[place] = np.append(codes_among(data, place, values), -1)[seen]
        rows = np.asarray(batch.astype(float)).reshape(len(batch), -1)
        return collapsed(rows, data.dummies) if data.dummies else rows

    def parts(self, batch: Any) -> Ensemble | Network:
        if not self._alike:
            raise Opaque("its categories or one-hot groups are not those of these rows")
        return super().parts(batch)
