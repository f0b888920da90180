# Real photographs, with no group labels in training or selection.
# For your own, write {extends: real.answered, dataset: mine}, or real.robust if you have no answers.
scale: linear heads on DINOv2-small's frozen features

datasets: # sizes are multiples of the backbone's 14-pixel patch
  pacs_skew_126px: {builder: pacs_skew, size: 126}
  celeba_subset_84px: {builder: celeba_subset, size: 84}
  pacs_skew: {builder: pacs_skew, size: 64}
  bar_224px: {builder: bar}
  pacs_mixed_84px: {builder: pacs, size: 84, test_share: 0.3}

experiments:
  frozen:
    dataset: pacs_skew_126px
    methods: [ERM, ERM-even, JTT, LfF, AFR, XRM, SFP-update, SFP-C]
    seeds: [0, 1, 2, 3, 4]
    model: {backbone: facebook/dinov2-small, frozen: true, gates: false}
    train: {steps: 200, batch_size: 256, optimizer: adam, clip: 0, image_size: stored, evaluations: 1}
    selection: val_cells
    settings:
      SFP-update: &pruned {model: {gates: true}, structure: {prune_start: 0.3, prune_end: 0.6}}
      SFP-C: *pruned
    search: {budget: 8}
    sweep:
      all:
        train.lr: {low: 0.03, high: 0.6, log: true}
        train.weight_decay: {low: 1e-6, high: 3e-2, log: true}
      JTT:
        structure.first_length: {low: 0.02, high: 0.3, log: true}
        structure.upweight: {low: 5, high: 100, log: true, integer: true}
      AFR:
        structure.gamma: {low: 1, high: 20}
        structure.weight: {low: 1e-4, high: 0.1, log: true}
        structure.lr: {low: 0.1, high: 3, log: true}
      XRM: {structure.step_size: {low: 1e-3, high: 0.1, log: true}}
      SFP-update: {structure.cancel: {low: 0.8, high: 1}}
      SFP-C: {structure.weight: {low: 0.3, high: 3, log: true}}
  robust: # designed on the development half of the study `shortcuts`
    extends: frozen
    methods: [ERM, XRM, WLA]
    search: {budget: 8, once: true}
    sweep:
      all: # more decay shrinks WLA's own logits, so that it over-corrects
        train.lr: {low: 0.04, high: 0.2, log: true}
        train.weight_decay: {low: 1e-6, high: 1e-4, log: true}
  answered: # Spread reads the attributes of 96 images. Neither the rate nor the decay matters much
    extends: frozen
    methods: [ERM, Spread]
    train: {lr: 0.05, weight_decay: 1e-4}
    selection: last
    search: null
    sweep: null
  celeba: {extends: frozen, dataset: celeba_subset_84px}
  bar: {extends: frozen, dataset: bar_224px}
  pacs: {extends: frozen, dataset: pacs_mixed_84px} # every style in every split: no shortcut
  skew_groups: # what group labels buy
    extends: frozen
    methods: [Balanced, DRO, DFR]
    selection: val_group_mean
    sweep: {DRO: {objective.step_size: {low: 1e-3, high: 0.1, log: true}}}
  celeba_groups: {extends: skew_groups, dataset: celeba_subset_84px, selection: val_worst_group}
  celeba_curves:
    extends: celeba
    methods: [ERM, DRO, SFP-update, SFP-C]
    seeds: [0, 1, 2]
    train: {evaluations: 8}
    search: {budget: 4}
  fine_tuned: # a whole ResNet-18
    dataset: pacs_skew
    methods: [ERM, SFP-C]
    model: {name: resnet18, pretrained: resnet18.a1_in1k}
    train: {steps: 300, batch_size: 32, optimizer: adam, lr: 2e-3, weight_decay: 0, evaluations: 1}
    split: {lr: 2e-3, vet_steps: 0}
    settings: {SFP-C: {structure: {weight: 0.3}, train: {steps: 150}}}

figures:
  headline:
    kind: bars
    experiments: {frozen: PACS-skew, celeba: CelebA subset, bar: BAR, pacs: Ordinary PACS}
    metric: group_mean
    caption: The mean over groups, or over BAR's classes. No method reads a group label.
  celeba_mean:
    kind: curves
    experiments: [celeba_curves]
    metric: group_mean
    with_samples: true
    caption: A subset of CelebA. A sample of each group, and the mean accuracy over the four.
  celeba_by_group:
    kind: curves
    experiments: [celeba_curves]
    by: group
    caption: Each group of a subset of CelebA.

tables:
  photographs:
    experiments:
      frozen: PACS-skew
      skew_groups: PACS-skew
      fine_tuned: PACS-skew, ResNet-18 fine-tuned
      celeba: CelebA subset
      celeba_groups: CelebA subset
      bar: BAR
      pacs: Ordinary PACS
    metrics: [accuracy, group_mean, worst_group]
    digits: 1
    caption: Heads on frozen features. SFP-update and SFP-C keep half of the features' principal axes.
  against_sfp_c:
    experiments: {frozen: PACS-skew, celeba: CelebA subset, bar: BAR, pacs: Ordinary PACS}
    metrics: [accuracy, group_mean, worst_group]
    baseline: SFP-C
    digits: 1
    caption: Each label-free method against SFP-C.
