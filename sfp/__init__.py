"""SFP and its baselines. __init__.pyi lists the public API, and docs/api.md describes it."""

import lazy_loader

__version__ = "0.4.0"

# Imported on first use, so that the Snakefile and `sfp --help` never wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
