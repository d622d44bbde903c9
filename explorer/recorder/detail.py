"""How much is kept of a pass's forward and saved values. A forward's size is not known until it is over."""

from explorer.trace.timeline import Timeline

SMALL_GRAPH = 400  # In a larger graph, only their shapes and norms are kept.
ROOMY = 1024  # So it is too once the budget leaves a leaf fewer values than this.


class Detail:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._nodes_made = 0
        self.with_values = True

    def count_nodes(self, made: int) -> None:
        self._nodes_made += made
        if self._nodes_made > SMALL_GRAPH:
            self.with_values = False

    def graph_found(self, nodes: int) -> None:
        """The next forward is likely to be of the same size."""
        self._nodes_made = 0
        self.with_values = nodes <= SMALL_GRAPH and self._timeline.most_values >= ROOMY
