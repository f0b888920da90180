# The paper's appendix at full scale. It needs GPUs; `paper_cpu` is the same study for two cores.
# An experiment that ends in _published has the first author's settings. The others give every method
# the same search: 16 points over its own ranges, each trained for a tenth of the length or more.
scale: full scale

datasets:
  fcmnist_authors: &theirs {builder: full_colored_mnist, bias: [0.9, 0.7, 0.0], palette: authors}
  fcmnist_authors_map1: {<<: *theirs, mapping_seed: 1}
  fcmnist_authors_map2: {<<: *theirs, mapping_seed: 2}
  fcmnist_authors_map3: {<<: *theirs, mapping_seed: 3}
  fcmnist_authors_map4: {<<: *theirs, mapping_seed: 4}
  colored_object: {builder: colored_object}
  scene_object: {builder: scene_object}
  cmnist: {builder: colored_mnist}
  cmnist_14px: {builder: colored_mnist, half_size: true}
  cmnist_domains: {builder: colored_mnist, protocol: domainbed}
  rotated_mnist: {builder: rotated_mnist}
  pacs: {builder: pacs}
  office_home: {builder: office_home}
  waterbirds: {builder: waterbirds}
  celeba: {builder: celeba}

experiments:
  # Digits, by the first author's recipe. That code has an L2 weight of 0.1, and an older script of
  # it 0.001, so both are run. It passes a batch as two halves, and so do we.
  authors_published:
    dataset: fcmnist_authors
    methods: [ERM, MOD, MRM, SFP-authors]
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    model: {name: vgg11, floor_pooling: true}
    train: {steps: 360, batch_size: 10000, passes: 2, lr: 0.01, weight_decay: 0, l2: 0.1, clip: 1,
            schedule: step, milestones: [0.3333, 0.5], step_factor: 0.25, evaluations: 30}
  light_l2_published: {extends: authors_published, train: {l2: 0.001}}
  authors:
    extends: light_l2_published
    train: {evaluations: 1}
    search: {budget: 16, once: true, length: 0.5, default_ranges: true}
    sweep: {all: {train.lr: {low: 0.01, high: 3, log: true}}}
  map0_published: {extends: light_l2_published, methods: &their_methods [ERM, MOD, SFP-authors], seeds: [0]}
  map1_published: {extends: map0_published, dataset: fcmnist_authors_map1}
  map2_published: {extends: map0_published, dataset: fcmnist_authors_map2}
  map3_published: {extends: map0_published, dataset: fcmnist_authors_map3}
  map4_published: {extends: map0_published, dataset: fcmnist_authors_map4}
  map0: {extends: authors, methods: *their_methods, seeds: [0]}
  map1: {extends: map0, dataset: fcmnist_authors_map1}
  map2: {extends: map0, dataset: fcmnist_authors_map2}
  map3: {extends: map0, dataset: fcmnist_authors_map3}
  map4: {extends: map0, dataset: fcmnist_authors_map4}

  # Objects, likewise. Each of their environments holds every image, so their 150 epochs are our 300.
  colored_object_published:
    dataset: colored_object
    methods: *their_methods
    model: {name: vgg11, widths: [64, 128, 256, 256, 512, 512, 512, 512, 512, 512, 512, 512]}
    train: {epochs: 300, batch_size: 256, optimizer: adam, lr: 2e-4, weight_decay: 0, l2: 0.1, clip: 1,
            schedule: step, milestones: [0.0667, 0.1333, 0.3333, 0.5, 0.6667], step_factor: 0.25}
  scene_object_published: {extends: colored_object_published, dataset: scene_object}
  colored_light_l2_published: {extends: colored_object_published, train: {l2: 0.001}}
  scene_light_l2_published: {extends: colored_light_l2_published, dataset: scene_object}
  colored_object_authors:
    extends: colored_light_l2_published
    search: &search {budget: 16, once: true, length: 0.25}
  scene_object_authors: {extends: colored_object_authors, dataset: scene_object}

  # The saliency of ResNet-18's layers on ColoredMNIST.
  responses_published:
    dataset: cmnist
    methods: *their_methods
    model: {name: resnet18, small_stem: true}
    train: {epochs: 30, optimizer: adam, lr: 1e-3}
  responses: {extends: responses_published, search: *search}

  # The authors have no recipe for the rest, so SFP is their loss on our gate, and always tuned.
  # A pretrained network has two rates, since the gates learn nothing at the backbone's.
  waterbirds: # as in DRO's paper: torchvision's first weights, and selection by true groups
    dataset: waterbirds
    methods: [ERM, DRO, SFP]
    model: {name: resnet50, pretrained: resnet50.tv_in1k}
    train: {epochs: 300, lr: 3e-3, backbone_lr: 1e-4, schedule: constant, augment: none, evaluations: 30}
    selection: val_worst_group
    search: {budget: 16, once: true, length: 0.1, default_ranges: true}
    sweep:
      all: {train.weight_decay: {low: 1e-4, high: 1, log: true}}
      # With larger steps DRO swings between the classes, and mid-swing its worst group looks best.
      DRO: {objective.step_size: {low: 1e-3, high: 0.1, log: true}}
  celeba: {extends: waterbirds, dataset: celeba, train: {epochs: 50, evaluations: 25}}

  # IRM with and without SFP, by DomainBed's protocol.
  colored_irm:
    dataset: cmnist_domains
    methods: [IRM, SFP+IRM]
    holdout: [flip 0.1, flip 0.2, flip 0.9]
    model: {name: mlp}
    train: {steps: 5001, batch_size: 128, optimizer: adam, lr: 1e-3, weight_decay: 0,
            schedule: constant, clip: 0, evaluations: 50}
    selection: val_accuracy
    search: *search
  rotated_irm:
    extends: colored_irm
    dataset: rotated_mnist
    holdout: [0, 15, 30, 45, 60, 75]
    train: {batch_size: 320}
  pacs_irm:
    extends: colored_irm
    dataset: pacs
    holdout: [art_painting, cartoon, photo, sketch]
    model: {name: resnet18, pretrained: resnet18.tv_in1k, freeze_bn: true}
    train: {batch_size: 96, backbone_lr: 5e-5, evaluations: 17}
  office_irm: {extends: pacs_irm, dataset: office_home, holdout: [Art, Clipart, Product, Real_World]}

  # VREx with SFP, and with SparseIRM's masks. The paper names no dataset for these.
  vrex_mlp:
    dataset: fcmnist_authors
    methods: [SparseIRM+VREx, SFP+VREx]
    model: {name: mlp}
    train: {epochs: 30, optimizer: adam, lr: 1e-3}
    search: *search
  vrex_resnet: {extends: vrex_mlp, model: {name: resnet18, small_stem: true}}

  # A control: the IRM paper's own set-up, whose L2 term of 1.1e-3 is a decay of twice that.
  irm_control:
    dataset: cmnist_14px
    methods: [ERM, IRM]
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    data_per_seed: true # it draws new labels and colours for each restart
    model: {name: mlp, gates: false, single_logit: true}
    train: {steps: 501, batch_size: full, optimizer: adam, lr: 4.9e-4, weight_decay: 2.2e-3,
            schedule: constant, clip: 0, precision: fp32, evaluations: 1}
    settings:
      IRM: {objective: {weight: 91257, start_step: 190, estimator: squared, reset_optimizer: false}}

figures:
  fig08a:
    kind: curves
    experiments: {authors_published: L2 weight 0.1, light_l2_published: L2 weight 0.001}
    caption: Accuracy on unbiased FullColoredMNIST digits over initialisations, by the authors' recipe.
  fig08b:
    kind: curves
    experiments: &mappings [map0_published, map1_published, map2_published, map3_published, map4_published]
    pool: true
    caption: The same over five mappings of digits to colours, with an L2 weight of 0.001.
  fig09:
    kind: saliency
    experiments: {responses_published: ColoredMNIST}
    caption: Mean saliency on ID samples at each gate of ResNet-18, on ColoredMNIST.
  fig10:
    kind: curves
    experiments: {celeba: CelebA}
    metric: group_mean
    with_samples: true
    caption: Test accuracy on CelebA, as the mean over its four domains.
  fig11:
    kind: curves
    experiments: {waterbirds: Waterbirds}
    metric: group_mean
    with_samples: true
    caption: Test accuracy on Waterbirds, as the mean over its four domains.
  fig12: {kind: curves, experiments: {celeba: CelebA}, by: group, caption: Test accuracy in each domain of CelebA.}
  fig13:
    kind: curves
    experiments: {waterbirds: Waterbirds}
    by: group
    caption: Test accuracy in each domain of Waterbirds.
  fig14:
    kind: bars
    experiments:
      pacs_irm: PACS (ResNet-18)
      office_irm: OfficeHome (ResNet-18)
      colored_irm: ColoredMNIST (MLP)
      rotated_irm: RotatedMNIST (MLP)
    caption: IRM with and without SFP, as the mean over held-out domains.
  fig15:
    kind: curves
    experiments: {vrex_mlp: MLP, vrex_resnet: ResNet-18}
    splits: [train, test]
    caption: VREx with SFP and with SparseIRM's masks, on FullColoredMNIST.
  fig16a:
    kind: samples
    experiments: {light_l2_published: FullColoredMNIST}
    caption: Training and test samples of FullColoredMNIST.
  fig16b:
    kind: curves
    experiments: {light_l2_published: FullColoredMNIST}
    by: class_ood
    caption: Accuracy for each digit on a background that is not its own.
  fig17:
    kind: curves
    experiments: {light_l2_published: FullColoredMNIST}
    methods: *their_methods
    by: side
    quantities: [accuracy, loss]
    seeds: [0, 1]
    each_seed: true
    caption: Accuracy and loss on ID and OOD test digits, for two initialisations.
  theory: {kind: theory, caption: "Appendix A's linear model, simulated over ten seeds."}

tables:
  objects:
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
    metric: accuracy
    digits: 1
    caption: The first author's recipes, with both of the L2 weights in that code, and after an equal search.
  controls:
    experiments: {irm_control: ColoredMNIST, waterbirds: Waterbirds, celeba: CelebA}
    metrics: [accuracy, worst_group]
    digits: 1
    caption: >-
      Known results, which show that the set-up works. IRM beats ERM on ColoredMNIST (its paper has 66.9
      against 17.1), and DRO beats ERM on the worst group.
  claims:
    kind: claims
    digits: 1
    caption: Claims of the paper's appendix. Figures are in percentage points.
    claims:
      - {text: "A.2: the OOD-ID loss gap follows Eq. 26", theory: gap}
      - {text: "A.3: truncating the ID projection narrows the gap", theory: truncation}
      - {text: "A.4: eta = 2e lowers spurious weights and keeps invariant ones", theory: eta}
      - {text: "B.1: SFP beats ERM, with the code's L2 of 0.1", experiments: [authors_published],
         method: SFP-authors, baseline: ERM}
      - &digits {text: "B.1: SFP beats ERM over initialisations", experiments: [light_l2_published],
                 tuned: [authors], method: SFP-authors, baseline: ERM}
      - {<<: *digits, text: "B.1: SFP beats MOD", baseline: MOD}
      - {<<: *digits, text: "B.1: SFP beats MRM", baseline: MRM}
      - &mapped {<<: *digits, text: "B.2: SFP beats ERM over colour mappings", experiments: *mappings,
                 tuned: [map0, map1, map2, map3, map4]}
      - {<<: *mapped, text: "B.2: SFP beats MOD over colour mappings", baseline: MOD}
      - &saliency {<<: *digits, text: "B.3: SFP's saliency on ID samples falls below ERM's",
                   metric: saliency, experiments: [responses_published], tuned: [responses]}
      - {<<: *saliency, text: "B.3: SFP's saliency on ID samples falls below MOD's", baseline: MOD}
      - &celeba {text: "C.2: SFP's mean over CelebA's domains", tuned: [celeba], metric: group_mean,
                 paper: 96.41}
      - {<<: *celeba, text: "C.2: CelebA, SFP over ERM", baseline: ERM, paper: 16.8}
      - {<<: *celeba, text: "C.2: CelebA, SFP over DRO", baseline: DRO, paper: 6.45}
      - &birds {<<: *celeba, text: "C.2: SFP's mean over Waterbirds' domains", tuned: [waterbirds],
                paper: 88.13}
      - {<<: *birds, text: "C.2: Waterbirds, SFP over ERM", baseline: ERM, paper: 7.23}
      - {<<: *birds, text: "C.2: Waterbirds, SFP over DRO", baseline: DRO, paper: 4.15}
      - {<<: *celeba, text: "C.2: blond men, SFP over ERM", baseline: ERM, group: "blond, male", paper: 42.89}
      - {<<: *celeba, text: "C.2: blond women, SFP over DRO", baseline: DRO, group: "blond, female", paper: 3.9}
      - {<<: *birds, text: "C.2: landbirds on water, SFP over ERM", baseline: ERM, group: "landbird, water",
         paper: 20.28}
      - {<<: *birds, text: "C.2: waterbirds on land, SFP over ERM", baseline: ERM, group: "waterbird, land",
         paper: 7.02}
      - &irm {text: "C.3: PACS, SFP+IRM over IRM", tuned: [pacs_irm], method: SFP+IRM, baseline: IRM,
              paper: 9.52}
      - {<<: *irm, text: "C.3: OfficeHome, SFP+IRM over IRM", tuned: [office_irm], paper: 0.92}
      - {<<: *irm, text: "C.3: ColoredMNIST, SFP+IRM over IRM", tuned: [colored_irm], paper: 5.41}
      - {<<: *irm, text: "C.3: RotatedMNIST, SFP+IRM over IRM", tuned: [rotated_irm], paper: 4.45}
      - &vrex {text: "C.3: MLP, SFP+VREx over SparseIRM+VREx", tuned: [vrex_mlp], method: SFP+VREx,
               baseline: SparseIRM+VREx, paper: 3.41}
      - {<<: *vrex, text: "C.3: ResNet-18, SFP+VREx over SparseIRM+VREx", tuned: [vrex_resnet], paper: 29.12}
      - {<<: *digits, text: "C.4: digit 5 on other backgrounds, SFP over ERM", by: class_ood, group: "5"}
      - {<<: *digits, text: "C.4: digit 8 on other backgrounds, SFP over ERM", by: class_ood, group: "8"}
      - &ood {<<: *digits, text: "C.4: OOD samples, SFP over ERM", by: side, group: OOD, paper: 5}
      - {<<: *ood, text: "C.4: OOD samples, SFP over MOD", baseline: MOD}
