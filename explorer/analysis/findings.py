"""Runs every rule over a trace."""

from collections.abc import Callable, Iterable

from explorer.analysis.rules import accumulation, clearing, cuts, lifetime, non_finite, parameters, shapes, sizes
from explorer.analysis.run import Finding, Run
from explorer.trace import Trace

RULES: tuple[Callable[[Run], Iterable[Finding]], ...] = (
    lifetime.second_backward,
    lifetime.in_place,
    non_finite.non_finite,
    parameters.non_leaf_grad,
    cuts.loss_without_graph,
    cuts.cut_parameters,
    cuts.dead_terms,
    cuts.missing_create_graph,
    parameters.unused_parameter,
    parameters.not_in_optimizer,
    sizes.zero_gradient,
    sizes.vanishing,
    sizes.vanishing_through_time,
    sizes.exploding_with_depth,
    sizes.exploding_with_steps,
    clearing.stale_gradient,
    clearing.spilled_probe,
    clearing.cleared_before_step,
    lifetime.growing_graph,
    shapes.broadcast_loss,
    accumulation.accumulation_mismatch,
)
CHECKED = (
    "cut graphs, non-leaf tensors, unused and untrained parameters, NaN and infinity, zero, vanishing and exploding "
    "gradients, stale and discarded gradients, freed and growing graphs, in-place edits, missing create_graph, "
    "broadcast losses, and accumulation against the full batch"
)
SEVERITIES = ("error", "warning", "note")


def diagnose(trace: Trace) -> list[Finding]:
    """What is wrong with the gradients in a trace, the most severe first."""
    return diagnose_run(Run(trace))


def diagnose_run(run: Run) -> list[Finding]:
    found = sorted((finding for rule in RULES for finding in rule(run)), key=lambda f: SEVERITIES.index(f.severity))
    by_cause: dict[tuple[object, ...], Finding] = {}
    for finding in found:
        cause = finding.fix if finding.kind == "accumulation-mismatch" else ""  # One line can have several of these.
        by_cause.setdefault((finding.kind, finding.file, finding.cell, finding.line, cause), finding)
    return list(by_cause.values())
