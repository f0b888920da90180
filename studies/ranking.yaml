# Does a ranking find the channels that serve the shortcut? Each method cuts the last layer of a
# tuned ERM, and trains nothing. Its rate, momentum and clip won a search of 17 points on other seeds.
scale: full MNIST with the digit coloured at (1.0, 0.9); MRM's network at 16-32-64 channels

datasets:
  fcmnist_ink: {builder: full_colored_mnist, bias: [1.0, 0.9, 0.0], colored: digit, binarised: true}

methods:
  cut by shortcut: {structure: {name: cut, rank: shortcut}}
  cut by taylor: {structure: {name: cut, rank: taylor}}
  cut at random: {structure: {name: cut, rank: random}}

experiments:
  half:
    dataset: fcmnist_ink
    methods: [ERM, cut by shortcut, cut by taylor, cut at random]
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    model: {name: convnet, head: pool, relu_first: true}
    train: {steps: 1000, lr: 6, momentum: 0.6, clip: 0.3, evaluations: 1}
  fifth:
    extends: half
    methods: [ERM, cut by shortcut, cut by taylor, cut at random]
    settings:
      cut by shortcut: &fifth {structure: {prune: 0.2, steps: 100, evaluations: 1}}
      cut by taylor: *fifth
      cut at random: *fifth

figures:
  sensitivity:
    kind: sensitivity
    experiments: [half]
    methods: &cuts [cut by shortcut, cut by taylor, cut at random]
    attribute: colour
    with_cuts: true
    caption: >-
      Above, the last layer's channels for the first seed. Below, unbiased test accuracy as more are cut.
      That layer has 64 of the 112 gated channels.

tables:
  against_erm: {experiments: &shares {fifth: A fifth of the layer, half: Half of it}, caption: Against no cut.}
  against_shortcut: {experiments: *shares, methods: *cuts, baseline: cut by shortcut}
