# The appendix at full scale. It needs GPUs.
scale: full scale

datasets:
  colored_object: {builder: colored_object}
  colored_object_unbiased: {builder: colored_object, bias: [0.0, 0.0, 0.0]}
  scene_object: {builder: scene_object}
  scene_object_unbiased: {builder: scene_object, bias: [0.0, 0.0, 0.0]}
  pacs: {builder: pacs}
  office_home: {builder: office_home}
  waterbirds: {builder: waterbirds}
  celeba: {builder: celeba}

experiments:
  fcmnist: {extends: digits.fcmnist, train: &thirty_epochs {steps: null, epochs: 30, evaluations: 30}}
  severe: {extends: digits.severe, train: *thirty_epochs}
  unbiased: {extends: digits.unbiased, train: *thirty_epochs}
  noisy: {extends: digits.noisy, train: *thirty_epochs}
  ablation: {extends: digits.ablation, train: *thirty_epochs}
  mild: {extends: digits.mild, train: *thirty_epochs}
  map0: {extends: digits.map0, train: *thirty_epochs}
  map1: {extends: digits.map1, train: *thirty_epochs}
  map2: {extends: digits.map2, train: *thirty_epochs}
  map3: {extends: digits.map3, train: *thirty_epochs}
  map4: {extends: digits.map4, train: *thirty_epochs}
  pairs: {extends: digits.pairs, train: *thirty_epochs}
  keep_all: {extends: digits.keep_all, train: *thirty_epochs}
  prune_50: {extends: digits.prune_50, train: *thirty_epochs}
  prune_75: {extends: digits.prune_75, train: *thirty_epochs}
  prune_87: {extends: digits.prune_87, train: *thirty_epochs}
  irm_control: {extends: digits.irm_control}
  responses:
    extends: digits.responses
    methods: [ERM, MRM, SFP, SFP-C]
    model: {small_stem: true}
    train: {<<: *thirty_epochs, batch_size: 128}
    settings:
      MRM: {structure: {mask_length: 0.5, mask_lr: 0.1}}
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
    model: {name: resnet18, pretrained: resnet18.a1_in1k, freeze_bn: true}
    train: {steps: 5001, batch_size: 96, optimizer: adam, lr: 5e-5, weight_decay: 0,
            schedule: constant, clip: 0, evaluations: 17}
    selection: val_accuracy
    split: &photo_split {steps: 200, lr: 2e-4, vet_steps: 0}
    settings: {SFP-C: {structure: {weight: 0.3}}}
  office_irm:
    extends: pacs_irm
    dataset: office_home
    holdout: [Art, Clipart, Product, Real_World]
  vrex_mlp:
    extends: digits.vrex_mlp
    train: *thirty_epochs
    settings: {VREx: {objective: {start_step: 500}}}
  vrex_resnet: {extends: vrex_mlp, model: {name: resnet18, small_stem: true}}
  waterbirds: # DRO has the settings of its own paper
    dataset: waterbirds
    methods: [ERM, DRO, SFP, SFP-C]
    model: {name: resnet50, pretrained: resnet50.a1_in1k}
    train: {epochs: 300, lr: 1e-3, schedule: constant, clip: 0, evaluations: 60}
    selection: val_worst_group
    split: *photo_split
    settings:
      DRO: {train: {lr: 1e-5, weight_decay: 1.0}}
      SFP-C: {structure: {weight: 0.3}, train: {clip: 2}}
  celeba:
    extends: waterbirds
    dataset: celeba
    train: {epochs: 50, lr: 1e-4, evaluations: 50}
    settings: {DRO: {train: {weight_decay: 0.1}}}
  colored_object:
    dataset: colored_object
    methods:
      [ERM, MRM, SFP, SFP-C, IRM, MRM+IRM, SFP+IRM, SFP-C+IRM, VREx, MRM+VREx, SFP+VREx,
       SFP-C+VREx, DRO, MRM+DRO, SFP+DRO, SFP-C+DRO]
    model: {name: wrn16_2}
    train: {steps: 2001, evaluations: 20}
    settings: {DRO: {objective: {groups: env}}}
  scene_object: {extends: colored_object, dataset: scene_object}
  colored_ceiling: {extends: colored_object, dataset: colored_object_unbiased, methods: [ERM]}
  scene_ceiling: {extends: colored_object, dataset: scene_object_unbiased, methods: [ERM]}

figures:
  headline: {extends: digits.headline}
  fig08a: {extends: digits.fig08a}
  fig08b: {extends: digits.fig08b}
  fig09: {extends: digits.fig09}
  fig15: {extends: digits.fig15}
  fig16a: {extends: digits.fig16a}
  fig16b: {extends: digits.fig16b}
  fig17: {extends: digits.fig17}
  theory: {extends: digits.theory}
  bias: {extends: digits.bias}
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
  control: {extends: digits.control}
  claims: {extends: digits.claims}
  pairs:
    experiments:
      pairs: FullColoredMNIST
      unbiased: FullColoredMNIST, no bias
      colored_object: ColoredObject
      colored_ceiling: ColoredObject, no bias
      scene_object: SceneObject
      scene_ceiling: SceneObject, no bias
    caption: Every objective with every structure, beside the unbiased ceiling.
  worst_group: {experiments: {waterbirds: Waterbirds, celeba: CelebA}, metric: worst_group}
