# SFP as its first author's code has it, beside that code's baselines. It is narrowed for two cores;
# `paper` has it at full size.
scale: full MNIST; VGG-11 at an eighth of its width; 360 steps of 128 digits

datasets:
  fcmnist_authors: {builder: full_colored_mnist, bias: [0.9, 0.7, 0.0], palette: authors}

experiments:
  published: # their recipe, but for the rate, which `rate` fixes, and the L2 of their older script
    dataset: fcmnist_authors
    methods: [ERM, MOD, MRM, SFP-authors]
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    model: {name: vgg11, widths: [16, 16, 32, 32, 64, 64, 64, 64]}
    train: {steps: 360, batch_size: 128, image_size: 32, lr: 0.03, weight_decay: 0, l2: 0.001, clip: 1,
            schedule: step, milestones: [0.3333, 0.5], step_factor: 0.25, evaluations: 4}
  rate: # which one puts ERM near the 60 of Figure 8? The mean over groups is accuracy without bias
    extends: published
    methods: [ERM]
    seeds: [100, 101, 102]
    train: {evaluations: 1}
    selection: val_group_mean
    sweep: {ERM: {train.lr: [0.02, 0.03, 0.045]}}
  tuned:
    extends: published
    train: {evaluations: 1}
    search: {budget: 8, once: true}
    sweep:
      all:
        train.lr: {low: 0.03, high: 1, log: true}
        train.momentum: {low: 0.6, high: 0.95}
        train.clip: {low: 0.3, high: 3, log: true}
      MOD: &eta {structure.eta: {low: 0.01, high: 10, log: true}}
      SFP-authors: *eta
      MRM: {structure.alpha: {low: 1e-8, high: 1e-5, log: true}}

figures:
  headline:
    kind: bars
    experiments: &both {published: Their recipe, tuned: After an equal search}
    caption: Accuracy on unbiased test digits.
  fig08:
    kind: curves
    experiments: [published]
    caption: Accuracy on unbiased test digits over training, with their recipe, for ten initialisations.
  fig09:
    kind: saliency
    experiments: [published]
    methods: [ERM, MOD, SFP-authors]
    sides: [ID, OOD]
    caption: Mean saliency at each gate. A fall that is specific to the shortcut would part ID from OOD.
  fig16a: {kind: samples, experiments: [published], caption: Training and test samples.}
  fig16b:
    kind: curves
    experiments: [published]
    by: class_ood
    caption: Accuracy for each digit on a background that is not its own.
  fig17:
    kind: curves
    experiments: [published]
    methods: [ERM, MOD, SFP-authors]
    by: side
    quantities: [accuracy, loss]
    seeds: [0, 1]
    each_seed: true
    caption: Accuracy and loss on ID and OOD test samples, for two initialisations.

tables:
  results: {experiments: *both, digits: 1, caption: Accuracy on unbiased test digits.}
  rate: {kind: sweep, experiments: [rate], digits: 1, caption: ERM's mean over validation groups.}
  search: {kind: sweep, experiments: [tuned], caption: Validation accuracy at each point of the search.}
  claims:
    kind: claims
    digits: 1
    caption: Claims of the paper's appendix, on the authors' method. Figures are in percentage points.
    claims:
      - &erm {text: "B.1: SFP beats ERM over initialisations", experiments: [published], tuned: [tuned],
              method: SFP-authors, baseline: ERM}
      - {<<: *erm, text: "B.1: SFP beats MOD", baseline: MOD}
      - {<<: *erm, text: "B.1: SFP beats MRM", baseline: MRM}
      - {<<: *erm, text: "B.3: SFP's saliency on ID samples falls below ERM's", metric: saliency}
      - {<<: *erm, text: "B.3: SFP's saliency on ID samples falls below MOD's", metric: saliency, baseline: MOD}
      - {<<: *erm, text: "C.4: digit 5 on other backgrounds, SFP over ERM", by: class_ood, group: "5"}
      - {<<: *erm, text: "C.4: digit 8 on other backgrounds, SFP over ERM", by: class_ood, group: "8"}
      - &ood {<<: *erm, text: "C.4: OOD samples, SFP over ERM", by: side, group: OOD, paper: 5}
      - {<<: *ood, text: "C.4: OOD samples, SFP over MOD", baseline: MOD}
