# The figures, tables and claims of `paper`, at a size for two cores. It states only what is smaller.
extends: paper
scale: for two cores; narrow networks and short runs on digits, and ResNet-18 on small photographs

datasets:
  waterbirds_96px: {builder: waterbirds, size: 110} # a network sees the central 96
  celeba_subset_64px: {builder: celeba_subset, size: 64}
  pacs_48px: {builder: pacs, size: 48}

experiments:
  authors_published: # docs/figures.md says why the rate is 0.03
    seeds: [0, 1, 2]
    model: {widths: [16, 16, 32, 32, 64, 64, 64, 64]}
    train: {batch_size: 128, passes: 1, lr: 0.03, evaluations: 10, curve_images: 1000, scored_images: 500}
  light_l2_published: {seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
  authors:
    seeds: [0, 1, 2]
    search: {budget: 4}
    sweep: {all: {train.lr: {low: 0.03, high: 1}}}

  colored_object_published: {left_out: COCO and Places are too large for two cores}
  office_irm: {left_out: OfficeHome is too large for two cores}

  responses_published:
    model: {small_stem: false}
    train: {epochs: null, steps: 300, batch_size: 32, curve_images: 200, scored_images: 200}
  responses: # with four points to a search, the rates get narrower ranges
    train: {evaluations: 1}
    search: &search {budget: 4, default_ranges: true}
    sweep: &rate {all: {train.lr: {low: 3e-4, high: 3e-3, log: true}}}

  waterbirds: # without crops and a low rate, a network learns its 56 rarest images by heart
    dataset: waterbirds_96px
    model: {name: resnet18, pretrained: resnet18.tv_in1k}
    train: {epochs: null, steps: 300, batch_size: 32, optimizer: adam, schedule: cosine, augment: crop,
            evaluations: 10, curve_images: 240, scored_images: 100}
    search: {budget: 4, length: 0.2}
    sweep:
      all:
        train.lr: &gates_rate {low: 1e-3, high: 1e-2, log: true}
        train.backbone_lr: {low: 5e-6, high: 5e-5, log: true}
        train.weight_decay: {low: 1e-5, high: 1e-3}
  celeba:
    dataset: celeba_subset_64px
    train: {epochs: null, steps: 150, augment: none, evaluations: 10, image_size: 48}
    sweep: {all: {train.backbone_lr: {low: 5e-5, high: 5e-4, log: true}}}

  colored_irm:
    train: {steps: 600, evaluations: 1, scored_images: 500}
    settings: {IRM: {objective: {start_step: 60}}}
    search: *search
    sweep: *rate
  rotated_irm: {train: {batch_size: 128}}
  pacs_irm:
    dataset: pacs_48px
    model: {freeze_bn: false} # ImageNet's statistics do not suit so small an image
    train: {steps: 100, batch_size: 36, schedule: cosine, evaluations: 1, scored_images: 100}
    settings: {IRM: {objective: {start_step: 10, reset_optimizer: false}}}
    search: {length: 0.2}
    sweep: {all: {train.lr: *gates_rate, train.backbone_lr: {low: 1e-4, high: 5e-4, log: true}}}

  vrex_mlp:
    train: {epochs: null, steps: 800, curve_images: 1000, scored_images: 500}
    settings: {VREx: {objective: {start_step: 80}}}
    search: *search
    sweep: *rate
  vrex_resnet:
    model: {small_stem: false}
    train: {steps: 150, batch_size: 64, curve_images: 300, scored_images: 300}
    settings: {VREx: {objective: {start_step: 15}}}
    search: {length: 0.2}

  irm_control: {seeds: [0, 1, 2], model: {widths: [48, 48]}}
