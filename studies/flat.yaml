# Whether the gaps under the flat head of `digits` outlast a search over momentum and clipping too.
scale: full MNIST; a 16-32-64 ConvNet with a flat head, 1,000 steps

datasets:
  tune_98: {builder: full_colored_mnist, bias: [1.0, 0.98, 0.0], val_like_test: true}

experiments:
  severe:
    dataset: tune_98 # (1.0, 0.98), with unbiased validation digits
    methods: [ERM, JTT, SFP-penalty, SFP-C]
    seeds: [0, 1, 2, 3, 4]
    train: {steps: 1000, evaluations: 1}
    settings: {JTT: {structure: {first_length: 0.06, upweight: 100, published: null}}}
    search: {budget: 8, once: true}
    sweep:
      all:
        train.lr: {low: 0.03, high: 2, log: true}
        train.momentum: {low: 0.3, high: 0.95}
        train.clip: {low: 0.1, high: 4, log: true}

tables:
  results: {digits: 1, caption: "Unbiased test accuracy, after training at bias (1.0, 0.98)."}
  search: {kind: sweep, digits: 1, caption: Validation accuracy at each point of the search.}
