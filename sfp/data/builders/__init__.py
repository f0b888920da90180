"""The built-in datasets: each builder turns a recipe and its raw files into images and an index.

Equal recipes give byte-identical folders, so the order in which a builder draws its random
numbers is part of its format. A change to it needs a new revision in `sfp.specs.recipes`.
"""
