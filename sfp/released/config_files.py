from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from sfp.planning.yaml_files import overlaid, read_yaml


def read_config(paths: Iterable[Path]) -> dict[str, Any]:
    return reduce(overlaid, map(read_yaml, paths), {})
