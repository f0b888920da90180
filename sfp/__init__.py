"""SFP and its baselines. __init__.pyi lists the public API, and docs/api.md describes it."""

import os

import lazy_loader

__version__ = "0.3.0"
__path__.append(os.path.join(__path__[0], "released"))  # for the rules of version 0.1

# Imported on first use, so that the Snakefile and `sfp --help` never wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
