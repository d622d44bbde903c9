"""Parts a stage where its work branches, since a box shows only its last result."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from explorer.analysis.folding.groups import Group, Part
from explorer.analysis.folding.nesting import as_one

Uses = Collection[tuple[Part, Part]]  # Among operations and their groups: the first takes a result of the second.
MOST_JOINED = 2  # As at a skip connection.


def with_branches_apart(staged: Group, uses: Uses, layers: Collection[Part]) -> Group:
    """A stage with layers keeps only what follows from them, short of a join of many branches or a term of the loss."""
    apart = _joins(uses)
    if staged.kind == "root":
        terms = {used for user, used in uses if user == staged.parts[-1]}
        apart |= terms if len(terms) > 1 else set()
    parts: list[Part] = []
    for part in staged.parts:
        if isinstance(part, Group) and part.kind == "stage" and any(inner in layers for inner in part.parts):
            for branch in _branches(part.parts, uses, layers, apart):
                parts += as_one(branch, part.within)
        else:
            parts.append(part)
    return replace(staged, parts=parts)


def _joins(uses: Uses) -> set[Part]:
    counts = Counter(user for user, _ in uses)
    return {part for part, count in counts.items() if count > MOST_JOINED}


def _branches(run: list[Part], uses: Uses, layers: Collection[Part], apart: Collection[Part]) -> list[list[Part]]:
    branches = [run[:1]]
    for part in run[1:]:
        follows = any((part, earlier) in uses for earlier in branches[-1])
        if part in layers or (follows and part not in apart):
            branches[-1].append(part)
        else:
            branches.append([part])
    return branches
