# Fine-tuning on PACS, short enough for a CPU.
scale: PACS at 64 pixels; pretrained ResNet-18; 100 to 300 steps

methods: # SFP-C less one part each
  plain split: {structure: {name: sfp_c, split: {cross_fit: false, q: 0, vet_steps: 0}}}
  no rebalancing: {structure: {name: sfp_c, rebalance: false}}
  no penalty: {structure: {name: sfp_c, weight: 0}}
  no pruning: {structure: {name: sfp_c, prune: 0}}

datasets:
  pacs_64px: {builder: pacs, size: 64}
  pacs_skew: {builder: pacs_skew, size: 64}

experiments:
  skew:
    dataset: pacs_skew
    methods: [ERM, SFP-C]
    model: &resnet18 {name: resnet18, pretrained: resnet18.a1_in1k}
    train: {steps: 300, batch_size: 32, optimizer: adam, lr: 2e-3, weight_decay: 0, evaluations: 1}
    split: {lr: 2e-3, vet_steps: 0}
    settings: {SFP-C: &on_skew {structure: {weight: 0.3}, train: {steps: 150}}}
    shortcut_report: true
  ablation:
    extends: skew
    methods: [ERM, SFP-C, plain split, no rebalancing, no penalty, no pruning]
    settings:
      plain split: *on_skew
      no rebalancing: *on_skew
      no penalty: {train: {steps: 150}}
      no pruning: *on_skew
    shortcut_report: false
  pacs_irm:
    dataset: pacs_64px
    methods: [IRM, SFP+IRM]
    holdout: [art_painting, cartoon, photo, sketch]
    model: *resnet18
    train: {steps: 100, batch_size: 30, optimizer: adam, lr: 1e-3, weight_decay: 0, evaluations: 1}
    settings: {IRM: {objective: {start_step: 70}}}
  pacs_irm_longer: {extends: pacs_irm, train: {steps: 300}, settings: {IRM: {objective: {start_step: 210}}}}

figures:
  samples: {kind: samples, experiments: [skew], caption: "PACS-skew pairs each animal with a style."}
  skew:
    kind: bars
    experiments: [skew]
    by: side
    caption: PACS-skew, on animals in their usual style (ID) and in the other three (OOD).
  fig14:
    kind: bars
    experiments: [pacs_irm]
    by: env
    caption: IRM with and without SFP on each held-out domain of PACS.

tables:
  skew: {experiments: {skew: PACS-skew}, metric: group_mean}
  ablation: {experiments: {ablation: PACS-skew}, metric: group_mean}
  pacs: {kind: holdout, experiments: {pacs_irm: PACS}, baseline: IRM, digits: 1}
  pacs_longer: {kind: holdout, experiments: {pacs_irm_longer: PACS}, baseline: IRM, digits: 1}
  claims:
    kind: claims
    claims:
      - {text: "C.3: PACS, SFP+IRM over IRM", experiments: [pacs_irm], method: SFP+IRM,
         baseline: IRM, paper: 9.52}
