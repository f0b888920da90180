# How the shipped settings were chosen: on validation scores, with seeds that no result uses.
scale: mostly one seed

datasets:
  tune_98: {builder: full_colored_mnist, bias: [1.0, 0.98, 0.0], val_like_test: true}
  tune_90: {builder: full_colored_mnist, bias: [1.0, 0.9, 0.0], val_like_test: true}
  tune_unbiased: {builder: full_colored_mnist, bias: [0.0, 0.0, 0.0], val_like_test: true}

experiments:
  severe:
    dataset: tune_98
    methods: [ERM, DRO, IRM, VREx, MRM, SparseIRM, JTT, SFP, SFP-C, Balanced, DFR]
    seeds: [100]
    train: {steps: 1000, evaluations: 1}
    settings:
      DRO: {objective: {groups: env}}
      SFP: {structure: {norm: l1}}
    sweep: # six points for each method
      ERM: &optimiser {train.lr: [0.03, 0.1, 0.3], train.weight_decay: [1e-4, 3e-3]}
      DRO: {objective.step_size: [0.01, 0.1, 1], train.lr: [0.1, 0.2]}
      IRM: &annealing {objective.weight: [1, 10, 100], objective.start_step: [100, 500]}
      VREx: *annealing
      MRM: {structure.alpha: [1e-6, 1e-5, 1e-4], structure.mask_lr: [0.1, 0.3]}
      SparseIRM: {objective.weight: [1, 10], structure.keep: [0.5, 0.8, 0.95]}
      JTT: {structure.first_length: [0.02, 0.06, 0.2], structure.upweight: [20, 100]}
      SFP: {structure.eta: [0.1, 1, 10], structure.target: [features, saliency]}
      SFP-C: {structure.weight: [0.3, 0.6, 1], train.lr: [0.1, 0.2]}
      Balanced: *optimiser
      DFR: {structure.lr: [0.001, 0.01, 0.1], structure.weight_decay: [1e-4, 1e-2]}
  strong:
    extends: severe
    dataset: tune_90
    methods: [ERM, DRO, IRM, VREx, MRM, SparseIRM, JTT, SFP, Balanced, DFR]
  # SFP-C must also do no harm without a bias, so this is its second dataset.
  unbiased: {extends: severe, dataset: tune_unbiased, methods: [SFP-C]}
  open_settings: # of the published SFP, one at a time
    dataset: tune_90
    methods: [SFP]
    seeds: [100]
    train: {steps: 1000, evaluations: 1}
    settings: {SFP: {structure: {norm: l1}}}
    sweep:
      SFP:
        structure:
          [{delta: median}, {delta: 0.1}, {norm: l2}, {error: batch}, {error: constant},
           {rank: response}, {rank: taylor}, {prune: 0}, {prune_start: 0.05, prune_end: 0.3},
           {prune_start: 0.5, prune_end: 0.8}]
  sfp_unbiased:
    dataset: tune_unbiased
    methods: [SFP]
    seeds: [100, 101]
    train: {steps: 1000, evaluations: 1}
    sweep: {SFP: {structure.eta: [0.1, 1]}}
  pooled_head:
    dataset: tune_90
    methods: [ERM, SFP]
    seeds: [100]
    model: {head: pool}
    train: {steps: 1000, evaluations: 1}
    settings: {SFP: {structure: {norm: l1}}}
    sweep: {SFP: {structure.eta: [0.1, 1]}}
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
  digits: {kind: sweep, experiments: [severe, strong, unbiased]}
  sfp: {kind: sweep, experiments: [open_settings, sfp_unbiased, pooled_head]}
  photos:
    kind: sweep
    experiments: {skew: 150 steps, skew_more: "ERM 300 steps, SFP-C 150", skew_late_pruning: Later pruning}
