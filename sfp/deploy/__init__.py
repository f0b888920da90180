"""Using a finished model: reading it, exporting it, and predicting and scoring with it.

`readers` opens any model or table of predictions. `answers` runs one on labelled images,
`assumptions` checks what had to be assumed on the way, `scores` counts, and `evidence` says which
images a gate may rest on. `classify`, `evaluate` and `export` are the commands.
"""
