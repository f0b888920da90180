"""Images, from where they lie to the batches that a network sees.

    sources/    finding or downloading the raw files of the built-in datasets
    builders/   those files to datasets
    packing/    the user's own images to a dataset

The files here serve all three: listing and decoding images, and reading tables. `groups`,
`batching` and `transforms` serve training.
"""
