# SFP as its first author's code has it, beside that code's baselines: the digits of `paper_cpu`,
# whose runs it shares. It needs MNIST alone.
scale: full MNIST; VGG-11 at an eighth of its width; 360 steps of 128 digits

experiments:
  published: {extends: paper_cpu.light_l2_published}
  tuned: {extends: paper_cpu.authors}

figures:
  headline:
    kind: bars
    experiments: &both {published: Their recipe, tuned: After an equal search}
    caption: Accuracy on unbiased test digits.
  saliency:
    kind: saliency
    experiments: [published]
    methods: [ERM, MOD, SFP-authors]
    sides: [ID, OOD]
    caption: Mean saliency at each gate. A fall that is specific to the shortcut would part ID from OOD.

tables:
  results: {experiments: *both, metric: accuracy, digits: 1, caption: Accuracy on unbiased test digits.}
  search: {kind: sweep, experiments: [tuned], caption: Validation accuracy at each point of the search.}
