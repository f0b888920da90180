"""The user's own images, from any source to a dataset folder.

`source.read_source` turns a source into a `Reading`, with a row for each image. The commands that
score a model stop there. `pack.pack` goes on to decode the images, complete the split and store
them.

Where a source could be read in two ways, it is refused, and the message names the flag that
decides.
"""

# What a source's columns can say of an image. The command line reads this, so it stays light.
ROLES = ("path", "label", "split", "env", "attribute", "subject")
