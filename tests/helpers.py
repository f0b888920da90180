"""Small datasets, specs and project folders that the tests share."""

import contextlib
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import sfp
from sfp.cli import main
from sfp.devices.hardware import Hardware
from sfp.methods.base.task import task_for
from sfp.specs.merging import merged
from sfp.training.loop import Trainer

ROOT = Path(__file__).parent.parent
ENV = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "HF_HUB_OFFLINE": "1",
}
STRUCTURES = {
    "dense": {},
    "sfp": {},
    "sfp_c": {"split": {"steps": 6, "vet_steps": 4}},
    "mrm": {"mask_lr": 1.0},
    "sparse": {"keep": 0.5},
    "jtt": {},
    "dfr": {},
    "sfp_update": {"across_layers": True},
    "afr": {"steps": 20},
    "lff": {},
    "xrm": {"twin_steps": 30},
    "sfp_authors": {"eta": 0.5},
    "mod": {"eta": 0.5},
    "sfp_cut": {},
    "mod_cut": {},
    "cut": {"steps": 12},
    "lisa": {},
    "wla": {},
    "spread": {"questions": 48},
    "coral": {},
}
OBJECTIVES = {
    "erm": {},
    "balanced": {},
    "adjusted": {},
    "dro": {},
    "irm": {"start_step": 5, "weight": 4},
    "vrex": {"start_step": 5, "weight": 4},
}


def tiny_backbones(folder):
    """Random weights in the hub's layouts, for use as a data_dir."""
    import timm
    import transformers
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    arguments = {"img_size": 16, "patch_size": 4, "embed_dim": 24, "depth": 2, "num_heads": 2}
    vit = timm.create_model("vit_tiny_patch16_224", **arguments)
    vit.pretrained_cfg |= {"input_size": (3, 16, 16), "crop_pct": 1.0}
    save_for_hf(vit, folder / "tiny_vit", model_args=arguments, safe_serialization=True)
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    dino = transformers.Dinov2Model(transformers.Dinov2Config(image_size=16, patch_size=4, **sizes))
    dino.save_pretrained(folder / "lab/dino")
    transformers.BitImageProcessor(
        size={"shortest_edge": 16}, crop_size=12, image_mean=[0.2] * 3, image_std=[0.4] * 3
    ).save_pretrained(folder / "lab/dino")
    return folder


def shared(path):
    """Real data, from the folder that SFP_TEST_DATA names."""
    folder = os.environ.get("SFP_TEST_DATA")
    if not folder or not (Path(folder) / path).exists():
        pytest.skip(f"set SFP_TEST_DATA to a folder with {path}")
    return Path(folder).resolve() / path


def toy_index(train=96, held_out=36, seed=0):
    """Three classes. In training, the attribute mostly follows the label."""
    rng = np.random.RandomState(seed)
    split = np.repeat(["train", "val", "test"], [train, held_out, held_out])
    label = np.arange(len(split)) % 3
    follows = (rng.rand(len(split)) < 0.7) & (split == "train")
    attribute = np.where(follows, label, rng.randint(3, size=len(split)))
    env = np.arange(len(split)) // 3 % 2
    return pd.DataFrame({"split": split, "label": label, "env": env, "attribute": attribute})


def toy_images(index):
    """The label is where a bar lies; the attribute is which channel is lit."""
    images = np.random.RandomState(0).randint(60, size=(len(index), 3, 8, 8)).astype(np.uint8)
    for image, label, attribute in zip(images, index["label"], index["attribute"], strict=True):
        image[attribute] += 90
        image[:, 3 * label : 3 * label + 2] += 100
    return images


def write_toy(folder, index=None, images=None, drop=(), **meta):
    """Write the toy dataset, or a changed one, without the columns in `drop`."""
    index = toy_index() if index is None else index
    images = toy_images(index) if images is None else images
    names = {"classes": ["a", "b", "c"], "envs": ["e0", "e1"], "attributes": ["r", "g", "b"]}
    sfp.write_dataset(folder, images, index.drop(columns=list(drop)), sfp.Meta(**names | meta))
    return folder


def small_spec(structure="dense", objective="erm", /, **changes):
    """The settings of a run that takes a fraction of a second, with `changes` merged in."""
    base = {
        "model": {"name": "convnet", "widths": [8, 8]},
        "structure": {"name": structure, **STRUCTURES[structure]},
        "objective": {"name": objective, **OBJECTIVES[objective]},
        "train": {"steps": 12, "batch_size": 24, "evaluations": 3, "precision": "fp32"},
    }
    if structure in ("sfp_authors", "mod"):
        base["model"]["gate"] = "authors"
    return merged(base, changes)


def trainer_for(values, data, results, hardware=None):
    """A trainer at step 0, with its earlier stages finished."""
    spec = sfp.RunSpec(**values)
    parents = {role: sfp.train_spec(run, data, results) for role, run in spec.parents.items()}
    hardware = hardware or Hardware.detect(spec.train.precision)
    return Trainer(task_for(spec, sfp.load_dataset(data), hardware, results, parents))


def run_command(*command, cwd, ok=True, env=None):
    """Run a process, check that it succeeds (or fails, if not `ok`), and return all its output."""
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=ENV | (env or {}), text=True, capture_output=True
    )
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == ok, output[-6000:]
    return output


def sfp_says(*arguments):
    """Run an sfp command in this process, and return what it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(list(map(str, arguments)))
    return output.getvalue()
