"""Networks: the plain families, pretrained backbones, the gate, masks on weights, and cutting.

Nothing here knows how a network is trained. A layer's name is a key in stored weights, so it
must never change.
"""
