# SFP in the paper's regime: MRM's network, whose pooled head leaves ERM room to fail.
# It is narrowed for a CPU here; `paper` has it at full width. Each method's
# settings are its best in the tuning study.
scale: full MNIST; MRM's network at 16-32-64 channels; 1,000 steps, or 30 epochs of 20,000 digits

datasets:
  fcmnist_70: {builder: full_colored_mnist, bias: [0.9, 0.7, 0.0]}
  fcmnist_unbiased: {builder: full_colored_mnist, bias: [0.0, 0.0, 0.0]}
  fcmnist_ink: &ink {builder: full_colored_mnist, bias: [1.0, 0.9, 0.0], colored: digit, binarised: true}
  fcmnist_ink_20k: {<<: *ink, train_images: 20000}
  fcmnist_ink_noisy: {<<: *ink, label_noise: 0.1}

methods: # each has one of SFP's two parts
  SFP unpruned: {structure: {name: sfp_update, prune: 0}}
  ERM pruned: {structure: {name: sfp_update, cancel: 0, across_layers: true}}

experiments:
  background: # the paper's bias
    dataset: fcmnist_70
    methods: [ERM, MRM, SFP]
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    model: {name: convnet, head: pool, relu_first: true}
    train: {steps: 1000, evaluations: 1}
    settings:
      ERM: &warmed {train: {lr: 1.5, momentum: 0.7, clip: 0.3, warm_up: 0.2}}
      MRM: *warmed
      SFP: {train: {lr: 1.5, momentum: 0.7, clip: 0.3}}
  digit: # MRM's bias
    extends: background
    dataset: fcmnist_ink
    settings:
      ERM: &erm {train: {lr: 6, momentum: 0.6, clip: 0.3, warm_up: null}}
      SFP: &sfp {train: {lr: 0.4, momentum: 0.7, clip: 2}, structure: {delta: decile}}
  unbiased:
    extends: background
    dataset: fcmnist_unbiased
    methods: [ERM, SFP]
    settings: {ERM: {train: {lr: 3, warm_up: null}}, SFP: {train: {clip: 2}}}
  noisy:
    extends: digit
    dataset: fcmnist_ink_noisy
    methods: [ERM, SFP]
    seeds: &three [0, 1, 2]
    settings: {SFP: {structure: {delta: mean}}} # the hardest tenth would be the wrong labels
  parts:
    extends: digit
    methods: [ERM, ERM pruned, SFP unpruned, SFP]
    seeds: *three
    settings: {ERM pruned: *erm, SFP unpruned: *sfp}
  digit_long:
    extends: digit
    dataset: fcmnist_ink_20k
    methods: [ERM, SFP]
    seeds: *three
    train: {steps: null, epochs: 30, evaluations: 6}
  channels:
    extends: digit
    methods: [ERM, SFP, SFP-C]
    seeds: [0]
    settings: {SFP-C: {train: {lr: 0.2}}}

figures:
  headline:
    kind: bars
    experiments: &regimes
      unbiased: No bias
      background: Background (0.9, 0.7)
      digit: Digit (1.0, 0.9)
      digit_long: Digit, 30 epochs
      noisy: Digit, 10% wrong labels
    methods: [ERM, MRM, SFP]
    caption: Unbiased test accuracy. SFP has half of the gated channels.
  fig08:
    kind: curves
    experiments: [digit_long]
    caption: Unbiased test accuracy over 30 epochs, with the digit coloured at (1.0, 0.9).
  fig09:
    kind: saliency
    experiments: [digit_long]
    caption: Mean saliency of each gate's kept channels on ID samples.
  sensitivity:
    kind: sensitivity
    experiments: [channels]
    attribute: colour
    caption: What each gated channel responds to, on unbiased test digits, for the first seed.

tables:
  regimes: {experiments: *regimes, caption: "Unbiased test accuracy, by regime."}
  against_mrm: {experiments: [background, digit], baseline: MRM, caption: The same against MRM.}
  parts: {experiments: {parts: "Digit (1.0, 0.9)"}, caption: "SFP's update and its pruning, each alone."}
  claims:
    kind: claims
    caption: Claims of the paper's appendix. Figures are in percentage points.
    claims:
      - {text: "A.2: the OOD-ID loss gap follows Eq. 26", theory: gap}
      - {text: "A.3: truncating the ID projection narrows the gap", theory: truncation}
      - {text: "A.4: eta = 2e lowers spurious weights and keeps invariant ones", theory: eta}
      - {text: "B.1: SFP beats ERM over initialisations", experiments: [background], baseline: ERM}
      - {text: "B.1: SFP beats MRM over initialisations", experiments: [background], baseline: MRM}
      - {text: "B.3: SFP's saliency on ID samples falls below ERM's", experiments: [background],
         baseline: ERM, metric: saliency}
      - &five {text: "C.4: digit 5 on other backgrounds, SFP over ERM", experiments: [background],
               baseline: ERM, by: class_ood, group: "5"}
      - {<<: *five, text: "C.4: digit 8 on other backgrounds, SFP over ERM", group: "8"}
      - &ood {text: "C.4: OOD samples, SFP over ERM", experiments: [background], baseline: ERM,
              by: side, group: OOD, paper: 5}
      - {<<: *ood, text: "C.4: OOD samples, SFP over MRM", baseline: MRM}
