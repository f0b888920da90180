# The appendix at full scale. It needs GPUs.
# Methods share the published optimisers. Search them before claiming a gain, as `tuning` does.
scale: full scale

datasets:
  colored_object: {builder: colored_object}
  colored_object_unbiased: {builder: colored_object, bias: [0.0, 0.0, 0.0]}
  scene_object: {builder: scene_object}
  scene_object_unbiased: {builder: scene_object, bias: [0.0, 0.0, 0.0]}
  pacs: {builder: pacs}
  fcmnist_ink: {builder: full_colored_mnist, bias: [1.0, 0.9, 0.0], colored: digit, binarised: true}
  office_home: {builder: office_home}
  waterbirds: {builder: waterbirds}
  celeba: {builder: celeba}

experiments:
  # MRM's network at full width. The paper colours the background, and trains for 30 epochs.
  fcmnist:
    dataset: fcmnist_90
    methods: [ERM, DRO, IRM, VREx, MRM, SparseIRM, JTT, SFP, SFP-C, Balanced, DFR]
    seeds: [0, 1, 2, 3, 4]
    model: {name: convnet, widths: [64, 128, 128], strides: [1, 2, 1], head: pool, relu_first: true}
    train: {epochs: 30, batch_size: 256, schedule: step, evaluations: 10}
    settings: # tuned on the narrow network, under a flat head
      DRO: {objective: {groups: env, step_size: 1}}
      IRM: &gentle {objective: {weight: 1, start_step: 100}}
      VREx: *gentle
      SparseIRM: {objective: {weight: 1}}
      JTT: {structure: {first_length: 0.01, upweight: 20}} # an epoch counts the enlarged set
  digit: # MRM's own benchmark and recipe
    extends: fcmnist
    dataset: fcmnist_ink
    methods: [ERM, MRM, SFP, SFP-C]
    train: {epochs: null, steps: 2001}
  severe: {extends: fcmnist, dataset: fcmnist_98}
  unbiased: {extends: fcmnist, dataset: fcmnist_unbiased, methods: [ERM, SFP, SFP-C], shortcut_report: true}
  noisy: {extends: fcmnist, dataset: fcmnist_noisy, methods: [ERM, SFP, SFP-C]}
  ablation:
    extends: severe
    methods: [ERM, SFP-C, plain split, no rebalancing, no penalty, no pruning]
    seeds: [0, 1, 2]
    shortcut_report: true
  mild:
    extends: fcmnist
    dataset: fcmnist_70
    methods: [ERM, MRM, SFP, SFP-C]
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
  map0: {extends: mild, seeds: [0]}
  map1: {extends: map0, dataset: fcmnist_map1}
  map2: {extends: map0, dataset: fcmnist_map2}
  map3: {extends: map0, dataset: fcmnist_map3}
  map4: {extends: map0, dataset: fcmnist_map4}
  pairs:
    extends: mild
    methods: &pairs
      [ERM, MRM, SFP, SFP-C, IRM, MRM+IRM, SFP+IRM, SFP-C+IRM, VREx, MRM+VREx, SFP+VREx,
       SFP-C+VREx, DRO, MRM+DRO, SFP+DRO, SFP-C+DRO]
    seeds: [0, 1, 2]
  keep_all: {extends: severe, methods: [SFP, SFP-C], seeds: [0, 1, 2], settings: {all: {structure: {prune: 0}}}}
  prune_50: {extends: keep_all, settings: {all: {structure: {prune: 0.5}}}}
  prune_75: {extends: keep_all, settings: {all: {structure: {prune: 0.75}}}}
  prune_87: {extends: keep_all, settings: {all: {structure: {prune: 0.875}}}}
  irm_control: {extends: digits.irm_control, model: {single_logit: true}, train: {precision: fp32}}
  responses:
    extends: digits.responses
    methods: [ERM, MRM, SFP, SFP-penalty, SFP-C]
    model: {small_stem: true}
    train: {steps: null, epochs: 30, evaluations: 10, batch_size: 128}
    settings:
      MRM: {structure: {mask_length: 0.5, mask_lr: 0.1}}
      SFP: {structure: {prune: 0}}
      SFP-C: {structure: {prune: 0}}
  colored_irm:
    extends: digits.colored_irm
    train: {steps: 5001, evaluations: 50}
    settings: {IRM: {objective: {start_step: 500}}}
  rotated_irm:
    extends: colored_irm
    dataset: rotated_mnist
    holdout: [0, 15, 30, 45, 60, 75]
    train: {batch_size: 320}
  pacs_irm: # DomainBed's protocol
    dataset: pacs
    methods: [IRM, SFP+IRM, SFP-C+IRM]
    holdout: [art_painting, cartoon, photo, sketch]
    model: {name: resnet18, pretrained: resnet18.tv_in1k, freeze_bn: true}
    train: {steps: 5001, batch_size: 96, optimizer: adam, lr: 5e-5, weight_decay: 0,
            schedule: constant, clip: 0, evaluations: 17}
    selection: val_accuracy
    split: {linear: true}
    settings: {SFP-C: {structure: {contrast: logits}}}
  office_irm:
    extends: pacs_irm
    dataset: office_home
    holdout: [Art, Clipart, Product, Real_World]
  vrex_mlp:
    extends: digits.vrex_mlp
    train: {steps: null, epochs: 30, evaluations: 10}
    settings: {VREx: {objective: {start_step: 500}}}
  vrex_resnet: {extends: vrex_mlp, model: {name: resnet18, small_stem: true}}
  waterbirds: # DRO's paper: torchvision's first weights, no augmentation, and true validation groups
    dataset: waterbirds
    methods: [ERM, DRO, SFP, SFP-C]
    model: {name: resnet50, pretrained: resnet50.tv_in1k}
    train: {epochs: 300, lr: 1e-3, schedule: constant, clip: 0, augment: none, evaluations: 30}
    selection: val_worst_group
    split: {linear: true}
    settings:
      DRO: {train: {lr: 1e-5, weight_decay: 1.0}}
      SFP-C: {structure: {contrast: logits}}
  celeba:
    extends: waterbirds
    dataset: celeba
    train: {epochs: 50, lr: 1e-4, evaluations: 50}
    settings: {DRO: {train: {weight_decay: 0.1}}}
  waterbirds_free: # no group label anywhere. XRM ends in DRO, and takes its settings
    extends: waterbirds
    methods: [ERM, XRM, SFP-C]
    selection: val_cells
    settings: {XRM: {train: {lr: 1e-5, weight_decay: 1.0}}}
  celeba_free:
    extends: celeba
    methods: [ERM, XRM, SFP-C]
    selection: val_cells
    settings: {XRM: {train: {lr: 1e-5, weight_decay: 0.1}}}
  colored_object:
    dataset: colored_object
    methods: *pairs
    model: {name: wrn16_2}
    train: {steps: 2001, batch_size: 256, schedule: step, evaluations: 10}
    settings: {DRO: {objective: {groups: env}}}
  scene_object: {extends: colored_object, dataset: scene_object}
  colored_ceiling: {extends: colored_object, dataset: colored_object_unbiased, methods: [ERM]}
  scene_ceiling: {extends: colored_object, dataset: scene_object_unbiased, methods: [ERM]}

figures:
  headline: {extends: digits.headline, methods: [ERM, MRM, JTT, SFP, SFP-C]}
  sensitivity: {extends: pooled.sensitivity, experiments: [digit], methods: [ERM, SFP, SFP-C]}
  fig08a: {extends: digits.fig08a}
  fig08b: {extends: digits.fig08b}
  fig09: {extends: digits.fig09}
  fig15: {extends: digits.fig15}
  fig16a: {extends: digits.fig16a}
  fig16b: {extends: digits.fig16b}
  fig17: {extends: digits.fig17}
  theory: {extends: digits.theory}
  bias: {extends: digits.bias, methods: [ERM, MRM, SFP, SFP-C]}
  sparsity: {extends: digits.sparsity}
  fig10: &domain_mean
    kind: curves
    experiments: [celeba]
    metric: group_mean
    with_samples: true
    caption: CelebA. A sample of each domain, and the mean accuracy over the four.
  fig11:
    <<: *domain_mean
    experiments: [waterbirds]
    caption: Waterbirds. A sample of each domain, and the mean accuracy over the four.
  fig12: {kind: curves, experiments: [celeba], by: group, caption: Each domain of CelebA.}
  fig13: {kind: curves, experiments: [waterbirds], by: group, caption: Each domain of Waterbirds.}
  fig14:
    kind: bars
    experiments:
      pacs_irm: PACS (ResNet-18)
      office_irm: OfficeHome (ResNet-18)
      colored_irm: ColoredMNIST (MLP)
      rotated_irm: RotatedMNIST (MLP)
    caption: IRM with and without SFP, averaged over held-out domains.

tables:
  methods: {extends: digits.methods}
  ablation: {extends: digits.ablation}
  control: {experiments: [irm_control], caption: The IRM paper reports ERM 17.1 and IRM 66.9.}
  digit: {experiments: {digit: "Digit (1.0, 0.9)"}, caption: MRM's benchmark.}
  pairs:
    experiments:
      pairs: FullColoredMNIST
      unbiased: FullColoredMNIST, no bias
      colored_object: ColoredObject
      colored_ceiling: ColoredObject, no bias
      scene_object: SceneObject
      scene_ceiling: SceneObject, no bias
    caption: Every objective with every structure, beside the unbiased ceiling.
  worst_group:
    experiments: {waterbirds: Waterbirds, waterbirds_free: Waterbirds, celeba: CelebA, celeba_free: CelebA}
    metric: worst_group
  claims:
    kind: claims
    caption: Claims of the paper's appendix. Figures are in percentage points.
    claims:
      - {text: "A.2: the OOD-ID loss gap follows Eq. 26", theory: gap}
      - {text: "A.3: truncating the ID projection narrows the gap", theory: truncation}
      - {text: "A.4: eta = 2e lowers spurious weights and keeps invariant ones", theory: eta}
      - {text: "B.1: SFP beats ERM over initialisations", experiments: [mild], baseline: ERM}
      - {text: "B.1: SFP beats MRM over initialisations", experiments: [mild], baseline: MRM}
      - &maps {text: "B.2: SFP beats ERM over colour mappings", baseline: ERM,
               experiments: [map0, map1, map2, map3, map4]}
      - {<<: *maps, text: "B.2: SFP beats MRM over colour mappings", baseline: MRM}
      - {text: "B.3: SFP's saliency on ID samples falls below ERM's", experiments: [responses],
         baseline: ERM, metric: saliency}
      - &celeba {text: "C.2: SFP's mean over CelebA's domains", experiments: [celeba],
                 metric: group_mean, paper: 96.41}
      - {<<: *celeba, text: "C.2: CelebA, SFP over ERM", baseline: ERM, paper: 16.8}
      - {<<: *celeba, text: "C.2: CelebA, SFP over DRO", baseline: DRO, paper: 6.45}
      - &birds {text: "C.2: SFP's mean over Waterbirds' domains", experiments: [waterbirds],
                metric: group_mean, paper: 88.13}
      - {<<: *birds, text: "C.2: Waterbirds, SFP over ERM", baseline: ERM, paper: 7.23}
      - {<<: *birds, text: "C.2: Waterbirds, SFP over DRO", baseline: DRO, paper: 4.15}
      - {text: "C.2: blond men, SFP over ERM", experiments: [celeba], baseline: ERM,
         group: "blond, male", paper: 42.89}
      - {text: "C.2: blond women, SFP over DRO", experiments: [celeba], baseline: DRO,
         group: "blond, female", paper: 3.9}
      - {text: "C.2: landbirds on water, SFP over ERM", experiments: [waterbirds],
         baseline: ERM, group: "landbird, water", paper: 20.28}
      - {text: "C.2: waterbirds on land, SFP over ERM", experiments: [waterbirds],
         baseline: ERM, group: "waterbird, land", paper: 7.02}
      - &irm {text: "C.3: PACS, SFP+IRM over IRM", experiments: [pacs_irm], method: SFP+IRM,
              baseline: IRM, paper: 9.52}
      - {<<: *irm, text: "C.3: OfficeHome, SFP+IRM over IRM", experiments: [office_irm], paper: 0.92}
      - {<<: *irm, text: "C.3: ColoredMNIST, SFP+IRM over IRM", experiments: [colored_irm], paper: 5.41}
      - {<<: *irm, text: "C.3: RotatedMNIST, SFP+IRM over IRM", experiments: [rotated_irm], paper: 4.45}
      - &vrex {text: "C.3: MLP, SFP+VREx over SparseIRM+VREx", experiments: [vrex_mlp],
               method: SFP+VREx, baseline: SparseIRM+VREx, paper: 3.41}
      - {<<: *vrex, text: "C.3: ResNet-18, SFP+VREx over SparseIRM+VREx",
         experiments: [vrex_resnet], paper: 29.12}
      - &five {text: "C.4: digit 5 on other backgrounds, SFP over ERM", experiments: [mild],
               baseline: ERM, by: class_ood, group: "5"}
      - {<<: *five, text: "C.4: digit 8 on other backgrounds, SFP over ERM", group: "8"}
      - &ood {text: "C.4: OOD samples, SFP over ERM", experiments: [mild], baseline: ERM,
              by: side, group: OOD, paper: 5}
      - {<<: *ood, text: "C.4: OOD samples, SFP over MRM", baseline: MRM}
