"""Which images an evaluation scores. They are the same ones for every run on a dataset."""

import numpy as np
import pandas as pd

from sfp.methods.base.task import Task


def scored_rows(task: Task, steps_done: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the training, validation and test rows that are scored after this many steps."""
    settings = task.spec.train
    train = fixed_sample(task.train_rows, settings.scored_images)
    val = task.data.rows("val")
    test = rows_to_test(task)
    if settings.curve_images and steps_done < task.steps:
        val = even_sample(task.data.index, val, settings.curve_images)
        test = even_sample(task.data.index, test, settings.curve_images)
    return train, val, test


def rows_to_test(task: Task) -> np.ndarray:
    """Return all test rows or, for a run of a short search, a sample of them."""
    rows = task.data.rows("test")
    size = task.spec.train.test_images
    return even_sample(task.data.index, rows, size) if size else rows


def fixed_sample(rows: np.ndarray, size: int) -> np.ndarray:
    """Choose at most `size` of these rows at random, and return them in order."""
    shuffled = np.random.RandomState(0).permutation(rows)
    return np.sort(shuffled[:size])


def even_sample(index: pd.DataFrame, rows: np.ndarray, size: int) -> np.ndarray:
    """Choose `size` of these rows evenly over the cells, and return them in order.

    Every cell gives one image before any gives two, and none is left empty.
    """
    offered = index.iloc[rows].assign(row=rows)
    shuffled = offered.sample(frac=1, random_state=0)
    cell = [name for name in ("env", "label", "attribute") if name in shuffled]
    # An image's turn is its place within its cell, so each cell has one image of turn 0.
    turns = shuffled.groupby(cell).cumcount().to_numpy()
    cell_count = int((turns == 0).sum())
    count = max(size, cell_count)
    chosen = turns.argsort(kind="stable")[:count]
    shuffled_rows = shuffled["row"].to_numpy()
    return np.sort(shuffled_rows[chosen])
