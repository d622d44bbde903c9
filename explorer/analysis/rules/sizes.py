"""Gradients that fade or blow up."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator

from explorer.analysis import words
from explorer.analysis.flow import PRODUCTS, Flow, additions
from explorer.analysis.rule import Rule
from explorer.analysis.rules.zeros import added_norms, killer
from explorer.analysis.run import Finding, Run, Severity
from explorer.trace.model import ABSENT, Change, Pass
from explorer.trace.rounds import Round

FADED, FADING = 1e-6, 1e-4  # At the first, little of float32's seven digits is left beside the other layers.
BLOWN_UP = 1e4  # The square root of that range, and near the top of float16's.
RUNAWAY = 1e3  # Growth over steps, against the first passes.
BYPASSED = 10  # A way around a layer counts if it carries so many times the layer's gradient.
CALM = 10  # Growth up to this is a run's ordinary noise.
_SATURATING = ("sigmoid", "tanh", "softmax")

Course = list[tuple[int, float]]  # Nodes on the gradient's way back, each with the norm that reached it.


def _largest_norm(event: Pass) -> float:
    return max([g.added.norm for g in event.leaves if g.added and g.added.finite], default=0.0)


def _course(flow: Flow, leaf: int) -> Course:
    """The size of the gradient on its way to a leaf, up to the leaf's own layer."""
    path = flow.main_path(flow.leaf_nodes[leaf])[:-1] if leaf in flow.leaf_nodes else []
    return _sizes_along(flow, _before_layer(flow, path))


def _before_layer(flow: Flow, path: list[int]) -> list[int]:
    """Without the transposes and casts between a weight and its use, which see the weight's own gradient."""
    while len(path) > 1 and len(flow.children(path[-1])) == 1 and flow.is_linear(path[-1]):
        path.pop()
    return path


def _sizes_along(flow: Flow, path: list[int]) -> Course:
    return [(node, norm) for node in path if 0 < (norm := flow.arriving(node)) < math.inf]


def _culprit(flow: Flow, course: Course, sign: int) -> tuple[int, bool]:
    """A node on the line that changes the size most, and whether the change is spread over many nodes."""
    changes = [
        (node, sign * (math.log(after) - math.log(norm))) for (node, norm), (_, after) in itertools.pairwise(course)
    ]
    by_place: dict[int, float] = defaultdict(float)
    for node, change in changes:
        by_place[flow.nodes[node].place] += change
    place = max(by_place, key=lambda place: by_place[place])
    node = max((item for item in changes if flow.nodes[item[0]].place == place), key=lambda item: item[1])[0]
    steepest, change = max(changes, key=lambda item: item[1])
    return node, change < sum(by_place.values()) / 2 or flow.ops[steepest] in _SATURATING


def _in_words(course: Course) -> str:
    picks = sorted({round(part * (len(course) - 1) / 3) for part in range(4)})
    return " → ".join(words.number(course[pick][1], 2) for pick in picks) + f" across {len(course)} operations"


def _fading(flow: Flow, leaf: int) -> tuple[float, Course]:
    """From the first gradient with several values: a loss's own averaging is no fading."""
    course = _course(flow, leaf)
    course = list(itertools.dropwhile(lambda item: flow.incoming(item[0])[0].size == 1, course)) or course
    course = course[course.index(max(course, key=lambda item: item[1])) :] if course else []
    return (_ratio(course) if len(course) > 2 else 1.0), course


def _forks(flow: Flow, course: Course) -> Iterator[int]:
    """The positions of the nodes that also send far more gradient around the layer, as a skip connection does."""
    layer, norm = course[-1]
    inputs = [node for node in flow.below(flow.children(layer)) if flow.from_data[node]]
    around = flow.above(inputs) - flow.above([layer])
    for position, (node, _) in enumerate(course[:-1]):
        shares = [flow.sent(node, slot) for slot, child in enumerate(flow.nodes[node].edges) if child in around]
        if any(sent and sent.norm > BYPASSED * norm for sent in shares):
            yield position


def _faded(flow: Flow, leaf: int) -> tuple[float, Course]:
    """A fall before a skip connection is charged to the layers behind it, and not to its branch too."""
    ratio, course = _fading(flow, leaf)
    if ratio > FADING:
        return ratio, course
    forks = list(_forks(flow, course)) or [0]
    outermost, innermost = course[forks[0] :], course[forks[-1] :]
    # Ordinary branches within branches, as in cross-attention, add up to a slight fall.
    course = outermost if _ratio(outermost) < FADED else innermost
    return _ratio(course), course


def _ratio(course: Course) -> float:
    return course[-1][1] / course[0][1]


def _ratio_without_zero_starts(flow: Flow, course: Course) -> float:
    """A weight that began at zero, as a diffusion model's last ones do, holds the gradient back until it has grown."""
    steps = itertools.pairwise(course)
    return math.prod(after / norm for (node, norm), (_, after) in steps if not _has_zero_start(flow, node))


def _has_zero_start(flow: Flow, node: int) -> bool:
    factors = flow.factors(node) if flow.ops[node] in (*PRODUCTS, "mul") else ()
    return any(flow.began_at_zero(flow.unshaped(factor)) for factor in factors if factor != ABSENT)


def vanishing(run: Run) -> Iterator[Finding]:
    """Judged by what reaches a leaf's layer, not by the leaf's own gradient, which may cancel for good reasons."""
    norms = added_norms(run)
    faded = [(*_faded(passes[-1][0], leaf), leaf) for leaf, passes in norms.items()]
    for ratio, course, leaf in sorted(faded):
        flow, norm = norms[leaf][-1]
        largest = _largest_norm(flow.event)
        ratio = max(ratio, _ratio_without_zero_starts(flow, course))
        if ratio > FADING or (norm == 0 and killer(flow, leaf) is not None):
            continue
        node, spread_out = _culprit(flow, course, sign=-1)
        earlier = _fading(norms[leaf][len(norms[leaf]) // 2][0], leaf)[0]
        converged = flow.event.loss is not None and abs(flow.event.loss) < FADING and bool(run.steps)
        keeps_up = ratio >= FADED and largest > norm > math.sqrt(FADING) * largest  # With the other leaves.
        if not spread_out or earlier > FADING or converged or keeps_up:
            continue
        message = (
            f"The gradient fades on its way back: {_in_words(course)}. {run.trace.leaves[leaf].name} gets norm "
            f"{words.number(norm, 2)}, against {words.number(largest, 2)} for the largest."
        )
        fix = "Shorten the path or add residual connections, and prefer ReLU or gated cells with a matching init."
        training = bool(run.trained or flow.event.terms)  # With no loss and no step, the author is only measuring.
        severity: Severity = "warning" if ratio < FADED and training else "note"
        yield run.finding("vanishing", severity, flow.nodes[node].place, message, fix, flow.event, (node,), (leaf,))
        return


def vanishing_through_time(run: Run) -> Iterator[Finding]:
    """A recurrent weight still learns from the last steps, so this is only worth a note."""
    for flow in run.backwards[-1:]:
        for leaf, node in flow.leaf_nodes.items():
            uses = sorted((parent, sent.norm) for parent, sent in flow.shares(node))
            floor = FADED * max((norm for _, norm in uses), default=0.0)
            faded = next((count for count, (_, norm) in enumerate(uses) if not norm < floor), len(uses))
            if faded <= max(len(uses) / 2, 10) or not run.matters(leaf):
                continue
            message = (
                f"The first {faded:,} of the {len(uses):,} uses of {run.trace.leaves[leaf].name} each send it under "
                "a millionth of the largest share, so it learns nothing from those early steps."
            )
            fix = "If early steps matter, use a gated cell or attention. If not, truncate the graph with detach()."
            first = uses[0][0]
            yield run.finding("vanishing", "note", flow.nodes[first].place, message, fix, flow.event, (first,), (leaf,))
            return


def exploding_with_depth(run: Run) -> Iterator[Finding]:
    for flow in run.backwards:
        finite = [(added.norm, leaf) for leaf, added in additions(flow.event).items() if added.finite]
        norm, leaf = max(finite, default=(0.0, 0))
        if norm <= math.sqrt(BLOWN_UP):
            continue
        operations = [
            n for n in flow.fired if flow.children(n) and not flow.is_linear(n) and flow.arriving(n) < math.inf
        ]
        peak = max(operations, key=flow.arriving, default=None)
        course = _sizes_along(flow, [] if peak is None else flow.main_path(peak))
        course = course[course.index(min(course, key=lambda item: item[1])) :] if course else []
        if len(course) < 3 or course[-1][1] < BLOWN_UP * course[0][1]:
            continue
        node, spread_out = _culprit(flow, course, sign=1)
        if spread_out and not _runaway(run):
            message = (
                f"The gradient grows on its way back: {_in_words(course)}. "
                f"{run.trace.leaves[leaf].name} gets norm {words.number(norm, 2)}."
            )
            fix = "Scale the weights' init by 1/sqrt(width), normalise between layers, or clip the gradient."
            severity: Severity = "note" if any(change.kind == "clip" for change in run.changes) else "warning"
            yield run.finding("exploding", severity, flow.nodes[node].place, message, fix, flow.event, (node,), (leaf,))
        return


def _runaway(run: Run) -> list[tuple[Flow, float]]:
    """A stretch of steps over which both the gradient and the loss of one backward() line keep growing."""
    series: dict[int, list[tuple[Flow, float]]] = defaultdict(list)
    for flow in run.backwards if run.steps else ():
        norm = math.hypot(*(added.norm for leaf, added in additions(flow.event).items() if leaf in run.trained))
        if 0 < norm < math.inf:
            series[flow.event.place].append((flow, norm))
    for passes in series.values():
        peak = max(range(len(passes)), key=lambda index: passes[index][1])
        start = min(range(peak + 1), key=lambda index: passes[index][1])
        rise = passes[start : peak + 1]
        typical = max(norm for _, norm in passes[: start + 1])
        first, last = rise[0][0].event, rise[-1][0].event
        stepped = run.steps_between(first, last) >= 2
        loss_grew = abs(last.loss or 0) > math.sqrt(BLOWN_UP) * abs(passes[0][0].event.loss or 0)
        sustained = len(rise) > 2 and rise[-2][1] > CALM * typical
        if stepped and loss_grew and sustained and rise[-1][1] > RUNAWAY * typical:
            last_calm = max(index for index, (_, norm) in enumerate(rise[:-2]) if norm <= CALM * typical)
            return rise[last_calm:]
    return []


def exploding_with_steps(run: Run) -> Iterator[Finding]:
    rise = _runaway(run)
    if not rise:
        return
    (first, low), (last, high) = rise[0], rise[-1]
    step = _step_fed_by(run, first.event)
    message = (
        f"From pass {first.event.number:,} to {last.event.number:,} the gradient's norm grows from "
        f"{words.number(low, 2)} to {words.number(high, 2)}, and the loss goes from "
        f"{words.number(first.event.loss, 2)} to {words.number(last.event.loss, 2)}."
    )
    if _steps_stayed_calm(run, step.place, first.event, last.event):
        message += " The weights and their updates stay about the same size."
        fix = "Check the data, and any factor of the loss that grows, such as a penalty's weight or a loss scale."
        yield run.finding("exploding", "note", last.event.place, message, fix, last.event)
        return
    fix = "Lower the learning rate, or scale the inputs."
    if (last.event.loss or 0) < 0:
        fix = "The loss keeps falling below zero: check its sign, and that it has a lower bound."
    yield run.finding("exploding", "warning", step.place, f"The run diverges. {message}", fix, last.event)


def _steps_stayed_calm(run: Run, place: int, first: Pass, last: Pass) -> bool:
    """Then the steps are not what drives the gradient up."""
    steps = [s for s in run.trace.steps if s.place == place and first.number <= s.after_pass <= last.number]
    weights = [math.hypot(*step.weight_norms.values()) for step in steps if step.weight_norms]
    updates = [math.hypot(*step.update_norms.values()) for step in steps if step.weight_norms]
    if len(weights) < 2:
        return False
    small_moves = all(update < CALM * updates[0] and update < weights[0] / CALM for update in updates)
    return small_moves and all(weight < 2 * weights[0] for weight in weights)


def _step_fed_by(run: Run, event: Pass) -> Change:
    """Where optimizers take turns, each pass has its own."""
    events, reached = run.trace.events, additions(event)
    start = next(position for position, other in enumerate(events) if other is event)
    steps = (other for other in events[start:] if isinstance(other, Change) and other.kind == "step")
    return next((step for step in steps if any(leaf in reached for leaf, _ in step.grads)), run.steps[0])


def magnitude(norm: float) -> Hashable:
    """Equal for norms within about a factor of 100."""
    return round(math.log10(norm) / 2) if 0 < norm < math.inf else str(norm)


def _largest(event: Pass, marked: Round) -> Hashable:
    return magnitude(_largest_norm(event))


VANISHING = Rule("vanishing", "vanishing gradients", (vanishing, vanishing_through_time))  # Judged on the last passes.
EXPLODING = Rule("exploding", "exploding gradients", (exploding_with_depth, exploding_with_steps), outline=_largest)
