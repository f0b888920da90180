# Every method on digits, under a flat head, and the appendix's C.3. Short enough for a CPU.
scale: full MNIST; ConvNet 1,000 steps, MLP 600, ResNet-18 80

datasets:
  fcmnist_98: {builder: full_colored_mnist, bias: [1.0, 0.98, 0.0]}
  fcmnist_90: {builder: full_colored_mnist, bias: [1.0, 0.9, 0.0]}
  fcmnist_70: &paper_bias {builder: full_colored_mnist, bias: [0.9, 0.7, 0.0]}
  fcmnist_unbiased: {builder: full_colored_mnist, bias: [0.0, 0.0, 0.0]}
  fcmnist_noisy: {builder: full_colored_mnist, bias: [1.0, 0.9, 0.0], label_noise: 0.1}
  fcmnist_map1: {<<: *paper_bias, mapping_seed: 1}
  fcmnist_map2: {<<: *paper_bias, mapping_seed: 2}
  fcmnist_map3: {<<: *paper_bias, mapping_seed: 3}
  fcmnist_map4: {<<: *paper_bias, mapping_seed: 4}
  cmnist: {builder: colored_mnist}
  cmnist_14px: &half {builder: colored_mnist, half_size: true}
  cmnist_draw1: {<<: *half, seed: 1}
  cmnist_draw2: {<<: *half, seed: 2}
  cmnist_draw3: {<<: *half, seed: 3}
  cmnist_domains: {builder: colored_mnist, protocol: domainbed}
  rotated_mnist: {builder: rotated_mnist}

methods: # SFP-C less one part each
  plain split: {structure: {name: sfp_c, split: {cross_fit: false, q: 0, vet_steps: 0}}}
  no rebalancing: {structure: {name: sfp_c, rebalance: false}}
  no penalty: {structure: {name: sfp_c, weight: 0}}
  no pruning: {structure: {name: sfp_c, prune: 0}}

experiments:
  fcmnist:
    dataset: fcmnist_90
    methods: [ERM, DRO, IRM, VREx, MRM, SparseIRM, JTT, SFP-penalty, SFP-C, Balanced, DFR]
    seeds: [0, 1, 2, 3, 4]
    train: {steps: 1000, evaluations: 1}
    settings: # for this ConvNet, from the tuning study
      DRO: {objective: {groups: env, step_size: 1}}
      IRM: {objective: {weight: 1, start_step: 100}}
      VREx: {objective: {weight: 1, start_step: 100}}
      SparseIRM: {objective: {weight: 1}}
      JTT: {structure: {first_length: 0.06, upweight: 100, published: null}}
      Balanced: {train: {lr: 0.3, weight_decay: 3e-3}}
      DFR: {structure: {weight_decay: 1e-4}} # by Adam
      SFP-C: {train: {lr: 0.2}}
  severe: {extends: fcmnist, dataset: fcmnist_98}
  unbiased:
    extends: fcmnist
    dataset: fcmnist_unbiased
    methods: [ERM, SFP-penalty, SFP-C]
    shortcut_report: true
  noisy: {extends: fcmnist, dataset: fcmnist_noisy, methods: [ERM, SFP-C]}
  ablation:
    extends: severe
    methods: [ERM, SFP-C, plain split, no rebalancing, no penalty, no pruning]
    seeds: [0, 1, 2]
    settings:
      plain split: &like_sfp_c {train: {lr: 0.2}}
      no rebalancing: *like_sfp_c
      no penalty: *like_sfp_c
      no pruning: *like_sfp_c
    shortcut_report: true
  mild:
    extends: fcmnist
    dataset: fcmnist_70
    methods: [ERM, MRM, SFP-penalty, SFP-C]
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    train: {evaluations: 6}
  map0: {extends: mild, seeds: [0]}
  map1: {extends: map0, dataset: fcmnist_map1}
  map2: {extends: map0, dataset: fcmnist_map2}
  map3: {extends: map0, dataset: fcmnist_map3}
  map4: {extends: map0, dataset: fcmnist_map4}
  pairs:
    extends: mild
    methods:
      [ERM, MRM, SFP-penalty, SFP-C, IRM, MRM+IRM, SFP-penalty+IRM, SFP-C+IRM, VREx, MRM+VREx, SFP-penalty+VREx,
       SFP-C+VREx, DRO, MRM+DRO, SFP-penalty+DRO, SFP-C+DRO]
    seeds: [0, 1, 2]
  keep_all:
    extends: severe
    methods: [SFP-penalty, SFP-C]
    seeds: [0, 1, 2]
    settings: {all: {structure: {prune: 0}}}
  prune_50: {extends: keep_all, settings: {all: {structure: {prune: 0.5}}}}
  prune_75: {extends: keep_all, settings: {all: {structure: {prune: 0.75}}}}
  prune_87: {extends: keep_all, settings: {all: {structure: {prune: 0.875}}}}
  responses:
    dataset: cmnist
    methods: [ERM, MRM, SFP-penalty]
    model: {name: resnet18}
    train: {steps: 80, batch_size: 64, optimizer: adam, lr: 1e-3, evaluations: 4}
    settings:
      MRM: {structure: {mask_length: 0.25, mask_lr: 0.3}}
      # Pruning the least salient channels would raise the mean of the rest by construction.
      SFP-penalty: {structure: {prune: 0}}
  colored_irm:
    dataset: cmnist_domains
    methods: [IRM, SFP+IRM, SFP-C+IRM]
    holdout: [flip 0.1, flip 0.2, flip 0.9]
    model: {name: mlp}
    train: {steps: 600, batch_size: 128, optimizer: adam, lr: 1e-3, weight_decay: 0,
            schedule: constant, clip: 0, evaluations: 3}
    selection: val_accuracy
    split: {vet_steps: 0}
    settings: {IRM: {objective: {start_step: 300}}}
  rotated_irm:
    extends: colored_irm
    dataset: rotated_mnist
    holdout: [0, 15, 30, 45, 60, 75]
  vrex_mlp:
    dataset: fcmnist_70
    methods: [SparseIRM+VREx, SFP+VREx, SFP-C+VREx]
    model: {name: mlp}
    train: {steps: 600, optimizer: adam, lr: 1e-3, evaluations: 6}
    split: {vet_steps: 0}
    settings: {VREx: {objective: {start_step: 300}}}
  vrex_resnet:
    extends: vrex_mlp
    methods: [SparseIRM+VREx, SFP-penalty+VREx]
    model: {name: resnet18}
    train: {steps: 80, batch_size: 64, evaluations: 3}
    settings: {VREx: {objective: {start_step: 40}}}
  irm_control: # the IRM paper's set-up; its L2 term of 1.1e-3 is a decay of twice that
    dataset: cmnist_14px
    methods: [ERM, IRM]
    model: {name: mlp, gates: false}
    train: {steps: 501, batch_size: full, optimizer: adam, lr: 4.9e-4, weight_decay: 2.2e-3,
            schedule: constant, clip: 0, evaluations: 1}
    settings:
      IRM:
        objective: {weight: 91257, start_step: 190, estimator: squared, reset_optimizer: false}
  irm_original: # the same with the original's single logit, in fp32
    extends: irm_control
    methods: [IRM]
    seeds: [0]
    model: {single_logit: true}
    train: {precision: fp32}
  # The original draws new labels and colours for each restart.
  draw1: {extends: irm_original, dataset: cmnist_draw1}
  draw2: {extends: irm_original, dataset: cmnist_draw2}
  draw3: {extends: irm_original, dataset: cmnist_draw3}

figures:
  headline:
    kind: bars
    experiments: &biases
      unbiased: No bias
      mild: (0.9, 0.7)
      fcmnist: (1.0, 0.9)
      severe: (1.0, 0.98)
      noisy: (1.0, 0.9), 10% wrong labels
    methods: [ERM, MRM, JTT, SFP-penalty, SFP-C]
    caption: FullColoredMNIST, unbiased test accuracy by training bias.
  fig08a:
    kind: curves
    experiments: [mild]
    caption: FullColoredMNIST (0.9, 0.7, 0.0), over ten initialisations.
  fig08b:
    kind: curves
    experiments: &mappings [map0, map1, map2, map3, map4]
    pool: true
    caption: FullColoredMNIST (0.9, 0.7, 0.0), over five colour mappings.
  fig09:
    kind: saliency
    experiments: [responses]
    caption: ResNet-18 on ColoredMNIST. Mean saliency on ID samples, with no channel pruned.
  fig14:
    kind: bars
    experiments: {colored_irm: ColoredMNIST (MLP), rotated_irm: RotatedMNIST (MLP)}
    caption: IRM with and without SFP, averaged over held-out domains.
  fig15:
    kind: curves
    experiments: {vrex_mlp: MLP, vrex_resnet: ResNet-18}
    splits: [train, test]
    caption: >-
      SFP+VREx and SparseIRM+VREx. The paper names no dataset for this figure;
      we use FullColoredMNIST (0.9, 0.7, 0.0).
  fig16a:
    kind: samples
    experiments: [mild]
    caption: Training and test samples of FullColoredMNIST (0.9, 0.7, 0.0).
  fig16b:
    kind: curves
    experiments: [mild]
    by: class_ood
    caption: Accuracy for each digit on a background that is not its own.
  fig17:
    kind: curves
    experiments: [mild]
    by: side
    quantities: [accuracy, loss]
    seeds: [0, 1]
    each_seed: true
    caption: Accuracy and loss on ID and OOD test samples, for two initialisations.
  theory:
    kind: theory
    caption: Appendix A's linear model, simulated over ten seeds.
  bias:
    kind: trend
    experiments: [unbiased, mild, fcmnist, severe]
    methods: [ERM, MRM, SFP-penalty, SFP-C]
    x: [0, 0.8, 0.95, 0.99]
    x_label: Mean bias of the training environments
    caption: Unbiased test accuracy against the strength of the bias.
  sparsity:
    kind: trend
    experiments: [keep_all, prune_50, prune_75, prune_87]
    caption: Unbiased test accuracy against the share of channels removed, at bias (1.0, 0.98).

tables:
  methods:
    experiments: *biases
    caption: FullColoredMNIST, unbiased test accuracy by training bias.
  ablation: {experiments: {ablation: "(1.0, 0.98)"}, caption: SFP-C less one part at a time.}
  pairs:
    experiments: {pairs: FullColoredMNIST, unbiased: "FullColoredMNIST, no bias"}
    caption: Every objective with every structure, beside the unbiased ceiling.
  control:
    experiments: {irm_control: Two logits, irm_original: "One logit, fp32"}
    caption: The IRM paper reports ERM 17.1 and IRM 66.9.
  draws:
    experiments: {irm_original: Draw 0, draw1: Draw 1, draw2: Draw 2, draw3: Draw 3}
    caption: IRM with one logit, from the same weights, over draws of the labels and colours.
  rotations: {kind: holdout, experiments: [rotated_irm], baseline: IRM, digits: 1, caption: RotatedMNIST.}
  colours: {kind: holdout, experiments: [colored_irm], baseline: IRM, digits: 1, caption: ColoredMNIST.}
  claims:
    kind: claims
    caption: Claims of the paper's appendix. Figures are in percentage points.
    claims:
      - {text: "B.1: the penalty form beats ERM over initialisations", experiments: [mild],
         method: SFP-penalty, baseline: ERM}
      - {text: "B.3: the penalty form's saliency on ID samples falls below ERM's",
         experiments: [responses], method: SFP-penalty, baseline: ERM, metric: saliency}
      - {text: "C.4: OOD samples, the penalty form over ERM", experiments: [mild],
         method: SFP-penalty, baseline: ERM, by: side, group: OOD, paper: 5}
      - &irm {text: "C.3: ColoredMNIST, SFP+IRM over IRM", experiments: [colored_irm],
              method: SFP+IRM, baseline: IRM, paper: 5.41}
      - {<<: *irm, text: "C.3: RotatedMNIST, SFP+IRM over IRM", experiments: [rotated_irm], paper: 4.45}
      - &vrex {text: "C.3: MLP, SFP+VREx over SparseIRM+VREx", experiments: [vrex_mlp],
               method: SFP+VREx, baseline: SparseIRM+VREx, paper: 3.41}
      - {<<: *vrex, text: "C.3: ResNet-18, the penalty form+VREx over SparseIRM+VREx",
         method: SFP-penalty+VREx, experiments: [vrex_resnet], paper: 29.12}
