"""Shorter versions of a run, for a search and for a rehearsal.

No method is known here. A setting that counts steps says so by its type, such as `Steps`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from sfp.specs.base import Spec, StepMark
from sfp.specs.run import RunSpec

S = TypeVar("S", bound=Spec)
Recount = Callable[[StepMark, int], int]  # from what a setting counts and its value, to a new value


def shortened(run: RunSpec, share: float) -> RunSpec:
    """Return the run at a share of its length, with each moment of it at the same share.

    Stages of a fixed length, such as a probe, keep it.
    """

    def recount(mark: StepMark, value: int) -> int:
        return int(value * share) if mark is StepMark.STEP_NUMBER else value

    train = run.train.replace(**run.train.shortened(share))
    return _recounted(run.replace(train=train), recount)


def with_few_steps(run: RunSpec, most: int) -> RunSpec:
    """Return the run with no stage longer than `most` steps, and each moment in its first half."""

    def recount(mark: StepMark, value: int) -> int:
        return min(value, most if mark is StepMark.STEPS else most // 2)

    evaluations = recount(StepMark.EVALUATIONS, run.train.evaluations)
    train = run.train.replace(steps=most, epochs=None, evaluations=evaluations)
    return _recounted(run.replace(train=train), recount)


def _recounted(spec: S, recount: Recount) -> S:
    """Apply `recount` to each marked setting of a spec, and of the specs inside it."""
    changes: dict[str, Any] = {}
    for key, field in type(spec).model_fields.items():
        value = getattr(spec, key)
        if isinstance(value, Spec):
            changes[key] = _recounted(value, recount)
        for mark in field.metadata:
            if isinstance(mark, StepMark):
                changes[key] = recount(mark, value)
    return spec.replace(**changes)
