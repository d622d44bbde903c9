"""Weights that are not the ones that the author means: an old copy, or ones that should have been frozen."""

from collections.abc import Hashable, Iterator

from explorer.analysis import words
from explorer.analysis.flow import Flow, additions
from explorer.analysis.rule import Rule
from explorer.analysis.run import Finding, Run
from explorer.trace.model import ABSENT, Change, Gap, LeafId, Pass
from explorer.trace.rounds import Round

# These share the weight's memory, so they follow its steps.
_VIEWS = {
    *("t", "transpose", "permute", "view", "reshape_alias", "squeeze", "unsqueeze", "expand", "alias", "unflatten"),
    *("select", "slice", "split", "split_with_sizes", "unbind", "as_strided", "diagonal", "unfold", "view_as_real"),
}
_WHY_NOT_FROZEN = {
    "module": ("{} on a module is an ordinary attribute", "Call module.requires_grad_(False)."),
    "attribute": ("{} is not requires_grad", "Set requires_grad, spelled like that."),
    "copy": ("it is set on a detached copy", "Set it on the parameter itself, not on .data or on the state_dict()."),
    "kept-grad": (
        "they still have a .grad, and the optimizer goes by that",
        "Set their .grad to None when freezing them, or use zero_grad(set_to_none=True).",
    ),
}


def _old_copy(run: Run, flow: Flow, stepped: dict[int, tuple[int, Change]]) -> tuple[int, list[int]] | None:
    """A node that an earlier pass ran, made from leaves alone, some of which have been stepped since."""
    for reentry in flow.event.reentries:
        below = flow.below([reentry.node])
        copies = any(flow.nodes[node].leaf == ABSENT and flow.ops[node] not in _VIEWS for node in below)
        leaves = [leaf for leaf in flow.leaves_in(below) if leaf in stepped and stepped[leaf][0] >= reentry.earlier]
        if copies and leaves and not flow.from_data[reentry.node]:
            return reentry.node, leaves
    return None


def stale_weights(run: Run) -> Iterator[Finding]:
    stepped: dict[int, tuple[int, Change]] = {}  # By leaf: the pass before its last step, and that step.
    found: list[tuple[Flow, int, list[int], Change]] = []
    number = 0
    for event in run.trace.events:
        if isinstance(event, Pass):
            number, flow = event.number, run.flow(event)
            if not event.failure and (old := _old_copy(run, flow, stepped)):
                found.append((flow, *old, stepped[old[1][0]][1]))
        elif not isinstance(event, Gap) and event.kind == "step":
            stepped.update((leaf, (number, event)) for leaf, grad in event.grads if grad)
    # A graph that grows with each pass carries a state, not a weight.
    if not found or found[-1][0].event.carried > found[0][0].event.carried:
        return
    flow, node, leaves, step = found[0]
    made = flow.nodes[node].place
    message = (
        f"Pass {flow.event.number:,} uses a copy of {words.leaves(run.trace, leaves)} that was made at "
        f"{run.trace.where(made)}, before the step at {run.trace.where(step.place)} changed it."
    )
    place, fix = made or step.place, "Compute it again in each forward pass, or detach() it if it should stay fixed."
    if flow.ops[node] == "to_copy" and flow.nodes[node].role == "inner":
        place, fix = step.place, "Autocast keeps its casts until it ends: leave the autocast block before each step."
    yield run.finding("stale-weights", "warning", place, message, fix, flow.event, (node,), tuple(leaves))


def _moved_unfed(run: Run) -> set[LeafId]:
    """Leaves that a step moved, though no pass had reached them since the step before."""
    found: set[LeafId] = set()
    unfed: set[LeafId] = set()
    for event in run.trace.events:
        if isinstance(event, Gap):
            unfed.clear()
        elif isinstance(event, Pass):
            unfed -= additions(event).keys()
        else:
            found |= {move.leaf for move in event.moves if move.leaf in unfed and move.update.norm != 0}
            unfed |= {move.leaf for move in event.moves}
    return found


def freeze_without_effect(run: Run) -> Iterator[Finding]:
    moved = {leaf for step in run.trace.steps for leaf, norm in step.update_norms.items() if norm != 0}
    for freeze in run.trace.failed_freezes:
        evidence = _moved_unfed(run) if freeze.how == "kept-grad" else moved
        if leaves := [leaf for leaf in freeze.leaves if leaf in evidence]:
            why, fix = _WHY_NOT_FROZEN[freeze.how]
            message = (
                f"This does not freeze {words.leaves(run.trace, leaves)}: {why.format(freeze.attribute)}. "
                "The optimizer went on stepping them."
            )
            event = run.last_backward
            yield run.finding("freeze-without-effect", "warning", freeze.place, message, fix, event, (), tuple(leaves))


def _reenters(event: Pass, marked: Round) -> Hashable:
    return bool(event.reentries)


STALE_WEIGHTS = Rule("stale-weights", "old copies of weights", (stale_weights,), outline=_reenters)
FREEZE_WITHOUT_EFFECT = Rule("freeze-without-effect", "freezes that fail", (freeze_without_effect,))
