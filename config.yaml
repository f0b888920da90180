datasets:
  tune_90: {builder: full_colored_mnist, bias: [1.0, 0.9, 0.0], val_like_test: true}
  tune_98: {builder: full_colored_mnist, bias: [1.0, 0.98, 0.0], val_like_test: true}
  tune_0: {builder: full_colored_mnist, bias: [0.0, 0.0, 0.0], val_like_test: true}
  tune_noisy: {builder: full_colored_mnist, bias: [1.0, 0.9, 0.0], label_noise: 0.1, val_like_test: true}
  tune_70: {builder: full_colored_mnist, bias: [0.9, 0.7, 0.0], val_like_test: true}
  pacs_skew: {builder: pacs_skew, size: 64}
methods:
  ERM: {}
  DRO: {objective: {name: dro}}
  IRM: {objective: {name: irm}}
  VREx: {objective: {name: vrex}}
  Balanced: {objective: {name: balanced}}
  MRM: {structure: {name: mrm}}
  SFP: {structure: {name: sfp}}
  SFP-C: {structure: {name: sfp_c}}
  SparseIRM: {structure: {name: sparse}, objective: {name: irm}}
  JTT: {structure: {name: jtt}}
  DFR: {structure: {name: dfr}}
