"""What methods share that fit something other than the whole network."""

from sfp.methods.base.structure import Structure
from sfp.specs.run import RunSpec
from sfp.specs.train import TrainSpec


def solved_stage(run: RunSpec, structure: type[Structure], **options: object) -> RunSpec:
    """Return a stage on the untrained network's features, which all points of a search share."""
    train = TrainSpec(
        steps=1,
        evaluations=1,
        image_size=run.train.image_size,
        precision=run.train.precision,
    )
    ungated = run.model.replace(gates=False)
    return run.stage(structure, options).replace(train=train, model=ungated)


def one_step(train: TrainSpec) -> TrainSpec:
    """Return the training of a method that is solved before the loop starts."""
    return train.replace(steps=1, epochs=None, evaluations=1)


def refuse_an_objective(method: str, run: RunSpec) -> None:
    """Raise ValueError if the run has an objective, which the method would silently ignore."""
    if run.objective.name != "erm":
        raise ValueError(f"{method} fits by a loss of its own, and pairs with no objective")
