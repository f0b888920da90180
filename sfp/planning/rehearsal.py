"""A study shrunk until it takes minutes, so that its faults show before the real one starts."""

from sfp.specs.run import RunSpec
from sfp.specs.shortening import with_few_steps
from sfp.specs.study import Study

SUFFIX = "/rehearsal"  # of its study's name
SAMPLE = "sample."  # the prefix of its datasets' folders
STEPS = 4
SEEDS = 2
BATCH = 16
SIDE = 16  # of its images, at most
CAVEAT = "A rehearsal: a few steps on a sample of the images, so its figures mean nothing"


def is_rehearsal(study: str) -> bool:
    """Say whether this is the name of a study's rehearsal."""
    return study.endswith(SUFFIX)


def source_of_sample(folder: str) -> str:
    """Return the dataset that a rehearsal's sample is taken from."""
    return folder.removeprefix(SAMPLE)


def shrunk_study(study: Study) -> Study:
    """Return the study with its first seeds alone."""
    experiments = {
        name: experiment.replace(seeds=experiment.seeds[:SEEDS])
        for name, experiment in study.experiments.items()
    }
    return study.replace(scale="a rehearsal", experiments=experiments)


def shrunk_run(run: RunSpec) -> RunSpec:
    """Return the run with a few steps, small batches and small images."""
    train = run.train
    if train.batch_size != "full":
        train = train.replace(batch_size=min(train.batch_size, max(BATCH, 2 * train.passes)))
    if not run.model.backbone:  # a backbone keeps the size that it was made for
        size = train.image_size
        train = train.replace(image_size=min(size, SIDE) if isinstance(size, int) else None)
    return with_few_steps(run.replace(train=train), STEPS)
