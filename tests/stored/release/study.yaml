# The release trained this study on ../format1/data/toy; runs.zip holds its runs.
download: false
studies:
  mine:
    experiments:
      first:
        dataset: toy
        methods: [ERM, MRM, SFP+DRO, SFP-C, JTT, DFR]
        seeds: [0]
        model: {widths: [4, 4]}
        train: {steps: 4, batch_size: 8, evaluations: 2}
        split: {steps: 2, vet_steps: 2}
        settings: {DFR: {structure: {steps: 2}}}
        shortcut_report: true
    figures:
      saliency: {kind: saliency, experiments: [first]}
      curves: {kind: curves, experiments: [first]}
    tables:
      results: {}
