# The appendix at full scale. It needs GPUs.
# Experiments that end in _published have fixed recipes. The others give every method an equal search.
scale: full scale

datasets:
  fcmnist_authors: &theirs {builder: full_colored_mnist, bias: [0.9, 0.7, 0.0], palette: authors}
  fcmnist_authors_map1: {<<: *theirs, mapping_seed: 1}
  fcmnist_authors_map2: {<<: *theirs, mapping_seed: 2}
  fcmnist_authors_map3: {<<: *theirs, mapping_seed: 3}
  fcmnist_authors_map4: {<<: *theirs, mapping_seed: 4}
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
  # The first author's recipe for digits. With that code's L2 of 0.1 a narrowed network never left
  # the colour, so its older script's 0.001 is run too. A batch needs about 25 GiB in fp32.
  authors_published:
    extends: authors.published
    model: {widths: [64, 128, 256, 256, 512, 512, 512, 512]}
    train: {batch_size: 10000, lr: 0.01, l2: 0.1, evaluations: 30}
  light_l2_published: {extends: authors_published, train: {l2: 0.001}}
  map0_published: {extends: light_l2_published, methods: &theirs_methods [ERM, MOD, SFP-authors], seeds: [0]}
  map1_published: {extends: map0_published, dataset: fcmnist_authors_map1}
  map2_published: {extends: map0_published, dataset: fcmnist_authors_map2}
  map3_published: {extends: map0_published, dataset: fcmnist_authors_map3}
  map4_published: {extends: map0_published, dataset: fcmnist_authors_map4}
  authors:
    extends: light_l2_published
    search: &search {budget: 16, once: true}
    sweep:
      all: &sgd
        train.lr: {low: 0.01, high: 3, log: true}
        train.momentum: {low: 0.5, high: 0.95}
        train.clip: {low: 0.2, high: 5, log: true}
      MOD: &eta {structure.eta: {low: 0.01, high: 10, log: true}}
      SFP-authors: *eta
      MRM: &alpha {structure.alpha: {low: 1e-8, high: 1e-5, log: true}}
  # And for objects.
  colored_object_published:
    dataset: colored_object
    methods: *theirs_methods
    model: {name: vgg11, widths: [64, 128, 256, 256, 512, 512, 512, 512, 512, 512, 512, 512]}
    train: {epochs: 150, batch_size: 256, optimizer: adam, lr: 2e-4, weight_decay: 0, l2: 0.1, clip: 1,
            schedule: step, milestones: [0.0667, 0.1333, 0.3333, 0.5, 0.6667], step_factor: 0.25}
  scene_object_published: {extends: colored_object_published, dataset: scene_object}
  colored_light_l2_published: {extends: colored_object_published, train: {l2: 0.001}}
  scene_light_l2_published: {extends: scene_object_published, train: {l2: 0.001}}
  colored_object_authors:
    extends: colored_light_l2_published
    search: *search
    sweep:
      all: &adam
        train.lr: {low: 1e-5, high: 3e-3, log: true}
        train.momentum: {low: 0.5, high: 0.95}
        train.clip: {low: 0.2, high: 20, log: true}
      MOD: *eta
      SFP-authors: *eta
  scene_object_authors: {extends: colored_object_authors, dataset: scene_object}

  # MRM's network at full width. The paper colours the background, and trains for 30 epochs.
  fcmnist:
    dataset: fcmnist_90
    methods: [ERM, DRO, IRM, VREx, MRM, SparseIRM, JTT, SFP, SFP-C, Balanced, DFR]
    seeds: [0, 1, 2, 3, 4]
    model: {name: convnet, widths: [64, 128, 128], strides: [1, 2, 1], head: pool, relu_first: true}
    train: {epochs: 30, batch_size: 256, schedule: step, evaluations: 10}
    settings:
      DRO: {objective: {groups: env}}
      IRM: &early {objective: {start_step: 100}}
      VREx: *early
    search: *search
    sweep: &sweep
      all: *sgd
      DRO: &step_size {objective.step_size: {low: 1e-3, high: 3, log: true}}
      IRM: &weight {objective.weight: {low: 0.1, high: 100, log: true}}
      VREx: *weight
      SparseIRM: *weight
      MRM: *alpha
      JTT: # an epoch counts the enlarged set
        structure.first_length: {low: 0.003, high: 0.1, log: true}
        structure.upweight: {low: 5, high: 100, log: true, integer: true}
      SFP-C: &contrast {structure.weight: {low: 0.3, high: 3, log: true}}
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
  irm_control: # the original draws new labels and colours for each restart
    extends: digits.irm_control
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    data_per_seed: true
    model: {single_logit: true}
    train: {precision: fp32}
  responses:
    extends: digits.responses
    methods: [ERM, MOD, SFP-authors]
    model: {small_stem: true, gate: authors}
    train: {steps: null, epochs: 30, evaluations: 10, batch_size: 128}
    search: *search
    sweep: {all: *adam, MOD: *eta, SFP-authors: *eta}
  responses_published: {extends: responses, search: null, sweep: null}
  colored_irm:
    extends: digits.colored_irm
    methods: [IRM, SFP-authors+IRM, SFP+IRM, SFP-C+IRM]
    train: {steps: 5001, evaluations: 50}
    settings: {IRM: {objective: {start_step: 500}}}
    search: *search
    sweep: &irm_sweep {all: *adam, IRM: *weight, SFP-authors: *eta, SFP-C: *contrast}
  rotated_irm:
    extends: colored_irm
    dataset: rotated_mnist
    holdout: [0, 15, 30, 45, 60, 75]
    train: {batch_size: 320}
  pacs_irm: # DomainBed's protocol
    dataset: pacs
    methods: [IRM, SFP-authors+IRM, SFP+IRM, SFP-C+IRM]
    holdout: [art_painting, cartoon, photo, sketch]
    model: {name: resnet18, pretrained: resnet18.tv_in1k, freeze_bn: true}
    train: {steps: 5001, batch_size: 96, optimizer: adam, weight_decay: 0, schedule: constant, evaluations: 17}
    selection: val_accuracy
    split: {linear: true}
    settings: {SFP-C: {structure: {contrast: logits}}}
    search: *search
    sweep: {<<: *irm_sweep, all: {<<: *adam, train.lr: {low: 1e-5, high: 3e-4, log: true}}}
  office_irm:
    extends: pacs_irm
    dataset: office_home
    holdout: [Art, Clipart, Product, Real_World]
  vrex_mlp:
    extends: digits.vrex_mlp
    methods: [SparseIRM+VREx, SFP-authors+VREx, SFP+VREx, SFP-C+VREx]
    train: {steps: null, epochs: 30, evaluations: 10}
    settings: {VREx: {objective: {start_step: 500}}}
    search: *search
    sweep: {all: *adam, VREx: *weight, SFP-authors: *eta, SFP-C: *contrast}
  vrex_resnet: {extends: vrex_mlp, model: {name: resnet18, small_stem: true}}
  waterbirds: # DRO's paper: torchvision's first weights, no augmentation, and true validation groups
    dataset: waterbirds
    methods: [ERM, DRO, SFP-authors, SFP, SFP-C]
    model: {name: resnet50, pretrained: resnet50.tv_in1k}
    train: {epochs: 300, schedule: constant, augment: none, evaluations: 30}
    selection: val_worst_group
    split: {linear: true}
    settings: {SFP-C: {structure: {contrast: logits}}}
    search: *search
    sweep:
      all:
        <<: *sgd
        train.lr: {low: 1e-5, high: 3e-3, log: true}
        train.weight_decay: {low: 1e-4, high: 1, log: true}
      DRO: *step_size
      SFP-authors: *eta
      SFP-C: *contrast
  celeba: {extends: waterbirds, dataset: celeba, train: {epochs: 50, evaluations: 50}}
  waterbirds_published: # the optimisers of DRO's paper
    extends: waterbirds
    methods: [ERM, DRO, SFP-authors]
    train: {lr: 1e-3, clip: 0}
    settings: {DRO: {train: {lr: 1e-5, weight_decay: 1.0}}}
    search: null
    sweep: null
  celeba_published:
    extends: waterbirds_published
    dataset: celeba
    train: {epochs: 50, lr: 1e-4, evaluations: 50}
    settings: {DRO: {train: {weight_decay: 0.1}}}
  waterbirds_free: # no group label anywhere
    extends: waterbirds
    methods: [ERM, XRM, SFP-C]
    selection: val_cells
  celeba_free:
    extends: celeba
    methods: [ERM, XRM, SFP-C]
    selection: val_cells
  colored_object:
    dataset: colored_object
    methods: *pairs
    model: {name: wrn16_2}
    train: {steps: 2001, batch_size: 256, schedule: step, evaluations: 10}
    settings: {DRO: {objective: {groups: env}}}
    search: *search
    sweep: {all: *sgd, DRO: *step_size, IRM: *weight, VREx: *weight, MRM: *alpha, SFP-C: *contrast}
  scene_object: {extends: colored_object, dataset: scene_object}
  colored_ceiling: {extends: colored_object, dataset: colored_object_unbiased, methods: [ERM]}
  scene_ceiling: {extends: colored_object, dataset: scene_object_unbiased, methods: [ERM]}

figures:
  headline: {extends: digits.headline, methods: [ERM, MRM, JTT, SFP, SFP-C]}
  sensitivity: {extends: pooled.sensitivity, experiments: [digit], methods: [ERM, SFP, SFP-C]}
  fig08a: {extends: authors.fig08, experiments: {authors_published: L2 of 0.1, light_l2_published: L2 of 0.001}}
  fig08b:
    extends: digits.fig08b
    experiments: &maps [map0_published, map1_published, map2_published, map3_published, map4_published]
  fig09: {extends: authors.fig09, experiments: [responses_published]}
  fig15: {extends: digits.fig15}
  fig16a: {extends: authors.fig16a, experiments: [light_l2_published]}
  fig16b: {extends: authors.fig16b, experiments: [light_l2_published]}
  fig17: {extends: authors.fig17, experiments: [light_l2_published]}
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
  authors:
    experiments:
      authors_published: Digits, L2 of 0.1
      light_l2_published: Digits, L2 of 0.001
      authors: Digits, tuned
      colored_object_published: ColoredObject, L2 of 0.1
      colored_light_l2_published: ColoredObject, L2 of 0.001
      colored_object_authors: ColoredObject, tuned
      scene_object_published: SceneObject, L2 of 0.1
      scene_light_l2_published: SceneObject, L2 of 0.001
      scene_object_authors: SceneObject, tuned
    caption: The first author's recipe, with both of the L2 weights in that code, and after an equal search.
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
      - {text: "B.1: SFP beats ERM, with the code's L2 of 0.1", experiments: [authors_published],
         method: SFP-authors, baseline: ERM}
      - &erm {text: "B.1: SFP beats ERM over initialisations", experiments: [light_l2_published],
              tuned: [authors], method: SFP-authors, baseline: ERM}
      - {<<: *erm, text: "B.1: SFP beats MOD", baseline: MOD}
      - {<<: *erm, text: "B.1: SFP beats MRM", baseline: MRM}
      - &mapped {text: "B.2: SFP beats ERM over colour mappings", experiments: *maps, method: SFP-authors,
                 baseline: ERM}
      - {<<: *mapped, text: "B.2: SFP beats MOD over colour mappings", baseline: MOD}
      - {<<: *erm, text: "B.3: SFP's saliency on ID samples falls below ERM's", metric: saliency,
         experiments: [responses_published], tuned: [responses]}
      - &celeba {text: "C.2: SFP's mean over CelebA's domains", experiments: [celeba_published],
                 tuned: [celeba], method: SFP-authors, metric: group_mean, paper: 96.41}
      - {<<: *celeba, text: "C.2: CelebA, SFP over ERM", baseline: ERM, paper: 16.8}
      - {<<: *celeba, text: "C.2: CelebA, SFP over DRO", baseline: DRO, paper: 6.45}
      - &birds {<<: *celeba, text: "C.2: SFP's mean over Waterbirds' domains",
                experiments: [waterbirds_published], tuned: [waterbirds], paper: 88.13}
      - {<<: *birds, text: "C.2: Waterbirds, SFP over ERM", baseline: ERM, paper: 7.23}
      - {<<: *birds, text: "C.2: Waterbirds, SFP over DRO", baseline: DRO, paper: 4.15}
      - {<<: *celeba, text: "C.2: blond men, SFP over ERM", baseline: ERM, group: "blond, male", paper: 42.89}
      - {<<: *celeba, text: "C.2: blond women, SFP over DRO", baseline: DRO, group: "blond, female", paper: 3.9}
      - {<<: *birds, text: "C.2: landbirds on water, SFP over ERM", baseline: ERM, group: "landbird, water",
         paper: 20.28}
      - {<<: *birds, text: "C.2: waterbirds on land, SFP over ERM", baseline: ERM, group: "waterbird, land",
         paper: 7.02}
      # The first author's code has no recipe for these, so they are judged after a search alone.
      - &irm {text: "C.3: PACS, SFP+IRM over IRM", tuned: [pacs_irm], method: SFP-authors+IRM,
              baseline: IRM, paper: 9.52}
      - {<<: *irm, text: "C.3: OfficeHome, SFP+IRM over IRM", tuned: [office_irm], paper: 0.92}
      - {<<: *irm, text: "C.3: ColoredMNIST, SFP+IRM over IRM", tuned: [colored_irm], paper: 5.41}
      - {<<: *irm, text: "C.3: RotatedMNIST, SFP+IRM over IRM", tuned: [rotated_irm], paper: 4.45}
      - &vrex {text: "C.3: MLP, SFP+VREx over SparseIRM+VREx", tuned: [vrex_mlp],
               method: SFP-authors+VREx, baseline: SparseIRM+VREx, paper: 3.41}
      - {<<: *vrex, text: "C.3: ResNet-18, SFP+VREx over SparseIRM+VREx", tuned: [vrex_resnet], paper: 29.12}
      - {<<: *erm, text: "C.4: digit 5 on other backgrounds, SFP over ERM", by: class_ood, group: "5"}
      - {<<: *erm, text: "C.4: digit 8 on other backgrounds, SFP over ERM", by: class_ood, group: "8"}
      - &ood {<<: *erm, text: "C.4: OOD samples, SFP over ERM", by: side, group: OOD, paper: 5}
      - {<<: *ood, text: "C.4: OOD samples, SFP over MOD", baseline: MOD}
