# How the shipped settings were chosen: on validation scores, with seeds that no result uses.
scale: mostly one seed

datasets:
  tune_98: {builder: full_colored_mnist, bias: [1.0, 0.98, 0.0], val_like_test: true}
  tune_90: {builder: full_colored_mnist, bias: [1.0, 0.9, 0.0], val_like_test: true}
  tune_unbiased: {builder: full_colored_mnist, bias: [0.0, 0.0, 0.0], val_like_test: true}
  tune_70: {builder: full_colored_mnist, bias: [0.9, 0.7, 0.0], val_like_test: true}
  tune_ink:
    {builder: full_colored_mnist, bias: [1.0, 0.9, 0.0], colored: digit, binarised: true,
     val_like_test: true}

experiments:
  background: # for the pooled study: the same ten optimisers for every method
    dataset: tune_70
    methods: [ERM, MRM, SFP]
    seeds: [100, 101]
    model: {name: convnet, head: pool, relu_first: true}
    train: {steps: 1000, evaluations: 1}
    sweep:
      all:
        train: # a tight clip under a high rate evens out the steps' lengths
          [{lr: 0.1}, {lr: 0.3}, {lr: 0.6}, {lr: 0.4, momentum: 0.7}, {lr: 1.5, momentum: 0.7},
           {lr: 1, clip: 0.3}, {lr: 1.5, momentum: 0.7, clip: 0.3}, {lr: 3, momentum: 0.7, clip: 0.3},
           {lr: 6, momentum: 0.7, clip: 0.3}, {lr: 5, momentum: 0.5, clip: 0.3}]
  digit: {extends: background, dataset: tune_ink}
  no_bias: {extends: background, dataset: tune_unbiased, methods: [ERM, SFP], seeds: [100]}
  background_warm_up: # seven more points for each method, from its best optimiser
    extends: background
    settings: {all: {train: {lr: 1.5, momentum: 0.7, clip: 0.3}}}
    sweep: {all: {train: [{warm_up: 0.2}]}}
  background_choices:
    extends: background_warm_up
    sweep:
      all: {train: [{}]}
      ERM:
        train:
          [{weight_decay: 0}, {weight_decay: 3e-4}, {warm_up: 0.01}, {warm_up: 0.4}, {momentum: 0.8},
           {momentum: 0.6}]
      MRM:
        structure:
          [{alpha: 1e-5}, {alpha: 1e-7}, {alpha: 1e-8}, {mask_lr: 0.3}, {mask_lr: 0.03}, {mask_length: 0.25}]
      SFP:
        structure:
          [{delta: median}, {delta: decile}, {cancel: 0.9}, {eta: 0.01}, {rank: saliency},
           {prune_start: 0.3, prune_end: 0.7}]
  digit_warm_up:
    extends: background_warm_up
    dataset: tune_ink
    settings: &digit_best {ERM: {train: {lr: 6}}, SFP: {train: {lr: 0.4, clip: 2}}}
  digit_choices: {extends: background_choices, dataset: tune_ink, settings: *digit_best}
  severe:
    dataset: tune_98
    methods: [ERM, DRO, IRM, VREx, MRM, SparseIRM, JTT, SFP-penalty, SFP-C, Balanced, DFR]
    seeds: [100]
    train: {steps: 1000, evaluations: 1}
    settings:
      DRO: {objective: {groups: env}}
      JTT: {structure: {published: null}}
      DFR: {structure: {published: null}}
      SFP-penalty: {structure: {norm: l1}}
    sweep: # six points for each method
      ERM: &optimiser {train.lr: [0.03, 0.1, 0.3], train.weight_decay: [1e-4, 3e-3]}
      DRO: {objective.step_size: [0.01, 0.1, 1], train.lr: [0.1, 0.2]}
      IRM: &annealing {objective.weight: [1, 10, 100], objective.start_step: [100, 500]}
      VREx: *annealing
      MRM: {structure.alpha: [1e-6, 1e-5, 1e-4], structure.mask_lr: [0.1, 0.3]}
      SparseIRM: {objective.weight: [1, 10], structure.keep: [0.5, 0.8, 0.95]}
      JTT: {structure.first_length: [0.02, 0.06, 0.2], structure.upweight: [20, 100]}
      SFP-penalty: {structure.eta: [0.1, 1, 10], structure.target: [features, saliency]}
      SFP-C: {structure.weight: [0.3, 0.6, 1], train.lr: [0.1, 0.2]}
      Balanced: *optimiser
      DFR: {structure.lr: [0.001, 0.01, 0.1], structure.weight_decay: [1e-4, 1e-2]}
  strong:
    extends: severe
    dataset: tune_90
    methods: [ERM, DRO, IRM, VREx, MRM, SparseIRM, JTT, SFP-penalty, Balanced, DFR]
  # SFP-C must also do no harm without a bias, so this is its second dataset.
  unbiased: {extends: severe, dataset: tune_unbiased, methods: [SFP-C]}
  open_settings: # of the penalty form, one at a time
    dataset: tune_90
    methods: [SFP-penalty]
    seeds: [100]
    train: {steps: 1000, evaluations: 1}
    settings: {SFP-penalty: {structure: {norm: l1}}}
    sweep:
      SFP-penalty:
        structure:
          [{delta: median}, {delta: 0.1}, {norm: l2}, {error: batch}, {error: constant},
           {rank: response}, {rank: taylor}, {prune: 0}, {prune_start: 0.05, prune_end: 0.3},
           {prune_start: 0.5, prune_end: 0.8}]
  sfp_unbiased:
    dataset: tune_unbiased
    methods: [SFP-penalty]
    seeds: [100, 101]
    train: {steps: 1000, evaluations: 1}
    sweep: {SFP-penalty: {structure.eta: [0.1, 1]}}
  pooled_head:
    dataset: tune_90
    methods: [ERM, SFP-penalty]
    seeds: [100]
    model: {head: pool}
    train: {steps: 1000, evaluations: 1}
    settings: {SFP-penalty: {structure: {norm: l1}}}
    sweep: {SFP-penalty: {structure.eta: [0.1, 1]}}
  skew:
    extends: photos.skew
    methods: [ERM, SFP-C]
    seeds: [100]
    train: {steps: 150}
    shortcut_report: false
    sweep:
      ERM: {train.lr: [5e-4, 1e-3, 2e-3, 4e-3, 8e-3], train.weight_decay: [0, 1e-3]}
      SFP-C: {train.lr: [5e-4, 1e-3, 2e-3], structure.weight: [0.3, 1]}
  skew_more:
    extends: photos.skew
    methods: [ERM, SFP-C]
    seeds: [100]
    shortcut_report: false
    sweep:
      ERM: {train.lr: [1e-3, 2e-3]}
      SFP-C: {train.lr: [2e-3, 4e-3], structure.weight: [0.1, 0.3]}
  skew_late_pruning:
    extends: photos.skew
    methods: [SFP-C]
    seeds: [100]
    shortcut_report: false
    settings: {SFP-C: {structure: {prune_start: 0.2, prune_end: 0.5}}}
    sweep: {SFP-C: {train.lr: [1e-3, 2e-3], train.steps: [150, 300]}}

tables:
  rates: {kind: sweep, experiments: [background, digit, no_bias]}
  choices: {kind: sweep, experiments: [background_warm_up, background_choices, digit_warm_up, digit_choices]}
  digits: {kind: sweep, experiments: [severe, strong, unbiased]}
  sfp: {kind: sweep, experiments: [open_settings, sfp_unbiased, pooled_head]}
  photos:
    kind: sweep
    experiments: {skew: 150 steps, skew_more: "ERM 300 steps, SFP-C 150", skew_late_pruning: Later pruning}
