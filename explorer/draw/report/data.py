"""The report on one process, as JSON. Keys may be added, and never renamed or removed."""

from typing import Any

from explorer.analysis.accumulating.verdicts import Verdict, verdicts
from explorer.analysis.coverage import unseen
from explorer.analysis.custom_backwards import Judged, judged
from explorer.analysis.loss_terms import Measured, Split, SummedLoss, measured, summed_losses
from explorer.analysis.memory import Holdings, fullest, saved_bytes
from explorer.analysis.run import Finding, Run
from explorer.analysis.stops import Stop, stops
from explorer.draw.report.answer import Diagnosed
from explorer.draw.wording import memory_words, text
from explorer.draw.wording.text import json_number
from explorer.trace.model import ABSENT, LeafGradient, Pass, Step, Summary, Trace

Json = dict[str, Any]


def report_json(process: Diagnosed, with_tree: bool) -> Json:
    run, trace, error = process.run, process.trace, process.trace.error
    return {
        "passes": [_pass(run, event, with_tree) for event in trace.passes],
        "pass_count": trace.pass_count,
        "steps": [_step(trace, step) for step in trace.steps],
        "step_count": run.step_count,
        "findings": [_finding(trace, finding) for finding in process.findings],
        "ignored": len(process.ignored),
        "unseen": unseen(trace),
        "stops": [_stop(trace, stop) for stop in stops(run)],
        "custom_backwards": [_custom_backward(trace, one) for one in judged(run)],
        "accumulation": [_verdict(verdict) for verdict in verdicts(run)],
        "memory": _memory(fullest(run)),
        "summed_losses": _summed_losses(run),
        "notices": list(filter(None, [*text.notices(trace), text.why_empty(trace)])),
        "ending": "cut short" if trace.ending == "open" else trace.ending,
        "error": error and {"type": error.type, **_at(trace, error.place), "message": error.message},
    }


def _norm(summary: Summary | None) -> float | str | None:
    return json_number(summary.norm) if summary and summary.measured else None


def _at(trace: Trace, place: int) -> Json:
    source = None if place == ABSENT else trace.source_of(place)
    if source is None:
        return {"file": None, "cell": None, "line": None}
    return {"file": source.name, "cell": source.cell or None, "line": trace.places[place].line or None}


def _pass(run: Run, event: Pass, with_tree: bool) -> Json:
    trace = run.trace
    data = {
        "number": event.number,
        "kind": event.kind,
        **_at(trace, event.place),
        "nodes": len(trace.graphs[event.graph].nodes),
        "saved_bytes": saved_bytes(event),
        "leaves": [_gradient(trace, gradient) for gradient in event.leaves],
    }
    if event.term_gradients:
        data["terms"] = _terms(run, event)
    if with_tree:
        data["tree"] = list(text.tree_lines(run.flow(event)))
    return data


def _gradient(trace: Trace, gradient: LeafGradient) -> Json:
    data: Json = {
        "name": trace.leaves[gradient.leaf].name,
        "added_norm": _norm(gradient.added),
        "grad_norm": _norm(gradient.after),
    }
    if gradient.added and gradient.added.estimated:
        data["added_sampled"] = True
    return data


def _memory(holdings: Holdings | None) -> Json | None:
    if holdings is None:
        return None
    trace, nodes = holdings.flow.trace, holdings.flow.nodes
    return {
        "pass": holdings.flow.event.number,
        "saved_bytes": holdings.total,
        "outliving_bytes": holdings.left,
        "devices": dict(holdings.by_device()),
        "modules": [
            {"name": module.name, "saved_bytes": module.size, "checkpoint_frees": module.checkpoint_frees}
            for module in holdings.by_module()
        ],
        "lines": [_at(trace, place) | {"saved_bytes": size} for place, size in holdings.by_line().most_common()],
        "nodes": [
            {"node": node, "op": nodes[node].op, **_at(trace, nodes[node].place), "saved_bytes": size}
            for node, size in holdings.by_node.most_common()
        ],
        "unseen": memory_words.unseen(holdings),
    }


def _step(trace: Trace, step: Step) -> Json:
    sampled = set(step.sampled)
    return {
        "number": step.number,
        **_at(trace, step.place),
        "optimizer": step.optimizer or None,
        "member": step.member,
        "lr": json_number(step.lr) if step.optimizer else None,
        "grad_norm": json_number(step.grad_norm),
        "clip_factor": json_number(step.clip_factor),
        "loss_scale": json_number(step.loss_scale),
        "among": step.among,
        "leaves": [
            {
                "name": trace.leaves[leaf].name,
                "weight_norm": json_number(step.weight_norms.get(leaf)),
                "update_norm": json_number(step.update_norms.get(leaf)),
                "sampled": leaf in sampled,
            }
            for leaf in step.weight_norms | step.update_norms
        ],
    }


def _finding(trace: Trace, finding: Finding) -> Json:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        **_at(trace, finding.place),
        "library": trace.places[finding.place].library or None,
        "message": finding.message,
        "fix": finding.fix,
    }


def _stop(trace: Trace, stop: Stop) -> Json:
    return {"how": stop.how, **_at(trace, stop.place), "module": stop.module or None, "leaves": list(stop.leaves)}


def _custom_backward(trace: Trace, one: Judged) -> Json:
    row = one.row
    return {
        "name": row.name,
        **_at(trace, row.place),
        "verdict": one.answer,
        "why": one.why,
        "calls_tested": row.tested,
        "dtype": row.dtype or None,
        "input": row.input if one.differs else None,
        "elements": [
            {
                "index": list(element.index),
                "value": json_number(element.value),
                "backward": json_number(element.backward),
                "finite_differences": json_number(element.measured),
                "agrees": element.agrees,
            }
            for element in (row.elements if one.differs else ())
        ],
    }


def _verdict(verdict: Verdict) -> Json:
    figures = verdict.figures
    return {
        "step": verdict.window.number,
        "passes": verdict.window.size,
        "complete": verdict.window.complete,
        "verdict": verdict.answer,
        "why": verdict.why,
        **{name: json_number(getattr(figures, name, None)) for name in ("scale", "relative_error", "cosine")},
        "sampled": bool(figures and figures.sampled),
    }


def _terms(run: Run, event: Pass) -> list[Json]:
    """For a measured pass."""
    norms = measured(run, event).whole.norms
    return [
        {
            "name": term.name,
            "line": _at(run.trace, term.place)["line"],
            "value": json_number(term.value),
            "grad_norm": json_number(norm),
        }
        for term, norm in zip(event.loss_terms, norms)
    ]


def _summed_losses(run: Run) -> list[Json]:
    return [
        {
            **_at(run.trace, loss.place),
            "passes": [sample.number for sample in loss.samples],
            "terms": [_term(run.trace, loss, term) for term in range(len(loss.names))],
            "measured": [_measured(each) for each in loss.measured],
        }
        for loss in summed_losses(run)
    ]


def _term(trace: Trace, loss: SummedLoss, term: int) -> Json:
    course = loss.course(term)
    return {
        "name": course[0].name,
        **_at(trace, course[0].place),
        "weights": [json_number(each.weight) for each in course],
        "unweighted": [json_number(each.unweighted) for each in course],
        "values": [json_number(each.value) for each in course],
    }


def _measured(found: Measured) -> Json:
    modules = [{"name": module.name, **_split(module)} for module in found.modules]
    return {"pass": found.event.number, **_split(found.whole), "modules": modules}


def _split(split: Split) -> Json:
    terms = range(len(split.products))
    return {
        "grad_norms": list(map(json_number, split.norms)),
        "shares": split.shares,
        "cosines": [[split.cosine(one, other) for other in terms] for one in terms],
    }
