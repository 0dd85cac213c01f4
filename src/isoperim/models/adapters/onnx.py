"""ONNX Runtime's sessions."""

from functools import cached_property
from typing import Any

import numpy as np

from isoperim.models.adapters.base import Adapter
from isoperim.models.adapters.onnx_columns import ColumnTracer
from isoperim.models.adapters.onnx_graphs import OnnxGraph
from isoperim.models.adapters.onnx_inputs import Feed, InputBinding
from isoperim.models.adapters.onnx_scores import OutputCatalog, ScoreTable
from isoperim.models.forests.ensemble import Ensemble
from isoperim.models.forests.of_onnx import OPERATOR, of_onnx
from isoperim.models.networks.network import Network
from isoperim.models.networks.of_onnx import of_graph
from isoperim.models.structure import Opaque, Structure
from isoperim.support.arrays import Array


class Session(Adapter):
    """A graph that gives scores, or gives labels and has scores after them."""

    concurrent = True
    batch_rows = 1024
    _thresholded: ScoreTable | None = None
    """With threshold=, the outputs that it is applied to."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.name = "an ONNX graph"
        self._binding = InputBinding(model.get_inputs())
        self.dtype, self.columns = self._binding.row_dtype, self._binding.columns
        size, *sides = model.get_inputs()[0].shape or [None]
        if self.columns is None and len(sides) == 1 and isinstance(sides[0], int):
            self.width = sides[0]
        self.fixed_batch = size if isinstance(size, int) else None  # Exporters often fix it.
        self._graph: OnnxGraph | None
        try:
            self._graph, self._opaque_reason = OnnxGraph(model), ""
        except Opaque as error:
            self._graph, self._opaque_reason = None, str(error)
        self._outputs = OutputCatalog(model.get_outputs(), self._graph)
        self.classes = self._outputs.classes

    @cached_property
    def structure(self) -> Structure:
        dtypes = self._binding.dtypes.values()
        encoded: dict[int, Any] = {n: () for n, dtype in enumerate(dtypes) if dtype.kind == "U"}
        if self._graph and (self.columns or self.width):
            encoded |= ColumnTracer(self._graph, [self.width or 1]).find_categories()
        return Structure(encoded, absent_is_zero=True)

    def with_chances(self) -> Adapter:
        return self.with_(_thresholded=self._outputs.get_threshold_table(self.output))

    def output_names(self, batch: Any) -> list[str | int | None]:
        return [*self._outputs.candidates]

    def answers(self, batch: Any) -> Array:
        cells = self._binding.split_batch(batch)
        self._binding.check_integers(cells)  # `scores` only guides searches, and may truncate.
        is_label = self._outputs.label_name and not self._thresholded
        return self._run_graph(cells, None if is_label else self._get_table())

    def scores(self, batch: Any) -> Array:
        return self._run_graph(self._binding.split_batch(batch), self._get_table())

    def parts(self, batch: Any) -> Ensemble | Network:
        if type(self.model).__name__ != "InferenceSession" or "run" in vars(self.model):
            raise Opaque("its session has been altered")
        if not (graph := self._graph):
            raise Opaque(self._opaque_reason)
        decision = self._outputs.get_decision(self._thresholded, self.output)
        nodes = graph.get_ancestors([decision.scores.source])
        graph.check_nodes(nodes)
        convert = of_onnx if any(node.op_type == OPERATOR for node in nodes) else of_graph
        return convert(graph, decision, self._binding, batch)

    def _get_table(self) -> ScoreTable | None:
        return self._thresholded or self._outputs.get_table(self.output)

    def _run_graph(self, cells: Feed, table: ScoreTable | None) -> Array:
        """The scores of `table`, or without one, the labels."""
        names = [*table.names] if table else [self._outputs.label_name]
        outputs = self.model.run(names, self._binding.cast_cells(cells))
        return table.assemble_scores(outputs) if table else np.asarray(outputs[0])
