"""The first module that the rules of version 0.1 import. It only tells their owner what to do."""


def __getattr__(name: str) -> None:
    if name.startswith("__"):
        raise AttributeError(name)
    raise ImportError(
        "this project holds a copy of the rules of sfp 0.1, which no longer run. Make a new "
        "project with `sfp init DIR`. Replace the top of your Snakefile, and your slurm/ folder, "
        "with that project's, and delete your workflow/ folder. Your datasets and runs are kept."
    )
