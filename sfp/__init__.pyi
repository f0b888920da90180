from .core.errors import UserError as UserError
from .core.files import workflow as workflow
from .deploy.predict import Classifier as Classifier
from .deploy.predict import load_model as load_model
from .methods.base.pruning import prune as prune
from .methods.base.structure import Structure as Structure
from .methods.sfp_c import contrast_penalty as contrast_penalty
from .methods.sfp_readings import sfp_penalty as sfp_penalty
from .models.gate import Gate as Gate
from .models.gate import add_gates as add_gates
from .report.frames import load_study as load_study
from .specs.run import RunSpec as RunSpec
from .store.datasets import Dataset as Dataset
from .store.datasets import Meta as Meta
from .store.datasets import load_dataset as load_dataset
from .store.datasets import write_dataset as write_dataset
from .store.runs import Run as Run
from .store.runs import load_run as load_run
from .training.loop import Objective as Objective
from .training.runner import train_spec as train_spec

__version__: str
