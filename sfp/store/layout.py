"""The files that make up a stored dataset and a stored run."""

DATASET_FILES = ("meta.json", "index.csv", "images.npy")

# What a run's digest covers, in this order. A run need not have them all.
RESULT_FILES = (
    "model.safetensors",
    "outputs.safetensors",
    "history.csv",
    "trace.csv",
    "predictions.csv",
    "channels.csv",
    "sensitivity.csv",
    "probabilities.safetensors",
)
