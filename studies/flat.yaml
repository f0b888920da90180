# The strongest bias of `digits`, after an equal search that covers momentum and clipping too.
# Its validation digits are unbiased, as in `tuning`, which takes attributes for every method alike.
scale: full MNIST at (1.0, 0.98); ConvNet under a flat head, 1,000 steps

experiments:
  severe:
    dataset: tune_98
    methods: [ERM, JTT, SFP-penalty, SFP-C]
    train: {steps: 1000, evaluations: 1}
    settings: {JTT: {structure: {first_length: 0.06, upweight: 100, published: null}}}
    search: {budget: 8, once: true}
    sweep:
      all:
        train.lr: {low: 0.05, high: 3, log: true}
        train.momentum: {low: 0.5, high: 0.95}
        train.clip: {low: 0.1, high: 3, log: true}

tables:
  results: {digits: 1, caption: Accuracy on unbiased test digits.}
  search: {kind: sweep, caption: Validation accuracy at each point of the search.}
