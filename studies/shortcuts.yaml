# Shortcuts among real images. Methods are designed on the tasks named dev_, and judged on those
# named final_ and on Waterbirds. No pair of a label and an attribute is in both halves.
scale: linear heads on DINOv2-small's frozen features, at 84 pixels

datasets:
  dev_young: {builder: shortcut, source: celeba, pairs: {Young: not Male, not Young: Male}, counter_share: 0.05}
  dev_bangs: {builder: shortcut, source: celeba, pairs: {Bangs: not Male, not Bangs: Male}, counter_share: 0.02}
  dev_black_hair: {builder: shortcut, source: celeba, pairs: {Black_Hair: Male, not Black_Hair: not Male}, counter_share: 0.03}
  dev_mouth: {builder: shortcut, source: celeba, pairs: {Mouth_Slightly_Open: Blond_Hair, not Mouth_Slightly_Open: not Blond_Hair}, counter_share: 0.1}
  dev_man_glasses: {builder: shortcut, source: celeba, pairs: {Male: Eyeglasses, not Male: not Eyeglasses}, counter_share: 0.05}
  dev_man_smiling: {builder: shortcut, source: celeba, pairs: {Male: Smiling, not Male: not Smiling}, counter_share: 0.01}
  dev_animals: {builder: shortcut, source: pacs, pairs: {dog: photo, elephant: sketch, horse: cartoon}, counter_share: 0.03}
  dev_styles: {builder: shortcut, source: pacs, pairs: {art_painting: person, photo: house}, counter_share: 0.05}
  dev_control_young: {builder: shortcut, source: celeba, pairs: {Young: not Male, not Young: Male}, counter_share: even}
  dev_control_noisy: {builder: shortcut, source: celeba, pairs: {Bangs: not Male, not Bangs: Male}, counter_share: even, label_noise: 0.1}
  dev_control_animals: {builder: shortcut, source: pacs, pairs: {dog: photo, elephant: sketch, horse: cartoon}, counter_share: even, label_noise: 0.1}

  final_glasses: {builder: shortcut, source: celeba, pairs: {Eyeglasses: not Young, not Eyeglasses: Young}, counter_share: 0.02}
  final_hat: {builder: shortcut, source: celeba, pairs: {Wearing_Hat: Male, not Wearing_Hat: not Male}, counter_share: 0.05}
  final_smiling: {builder: shortcut, source: celeba, pairs: {Smiling: Wearing_Lipstick, not Smiling: not Wearing_Lipstick}, counter_share: 0.03}
  final_brown_hair: {builder: shortcut, source: celeba, pairs: {Brown_Hair: Bangs, not Brown_Hair: not Bangs}, counter_share: 0.1}
  final_wavy_hair: {builder: shortcut, source: celeba, pairs: {Wavy_Hair: not Male, not Wavy_Hair: Male}, counter_share: 0.05}
  final_makeup: {builder: shortcut, source: celeba, pairs: {Heavy_Makeup: Smiling, not Heavy_Makeup: not Smiling}, counter_share: 0.01}
  final_things: {builder: shortcut, source: pacs, pairs: {dog: cartoon, giraffe: art_painting, guitar: sketch, person: photo}, counter_share: 0.05}
  final_animals: {builder: shortcut, source: pacs, pairs: {giraffe: sketch, horse: photo}, counter_share: 0.02}
  final_control_wavy: {builder: shortcut, source: celeba, pairs: {Wavy_Hair: not Male, not Wavy_Hair: Male}, counter_share: even}
  final_control_noisy: {builder: shortcut, source: celeba, pairs: {Smiling: Wearing_Lipstick, not Smiling: not Wearing_Lipstick}, counter_share: even, label_noise: 0.1}
  final_control_things: {builder: shortcut, source: pacs, pairs: {dog: cartoon, giraffe: art_painting, guitar: sketch, person: photo}, counter_share: even}
  waterbirds_84px: {builder: waterbirds, size: 96} # of which the network sees the central 84

methods:
  Spread-24: {structure: {name: spread, questions: 24, questions_per_seed: true}}
  Spread-48: {structure: {name: spread, questions: 48, questions_per_seed: true}}
  Spread-192: {structure: {name: spread, questions: 192, questions_per_seed: true}}
  Spread-mistakes: {structure: {name: spread, wrong_answers: 0.1, questions_per_seed: true}}

experiments:
  dev_young:
    extends: real.robust
    dataset: dev_young
    methods: [ERM, JTT, XRM, SFP-C, WLA, Balanced] # the last has the true groups, as a ceiling
    seeds: [0, 1, 2]
    sweep: # where the ceiling is highest on the development half
      Balanced: {train.weight_decay: {low: 1e-3, high: 2e-2, log: true}}
  dev_bangs: {extends: dev_young, dataset: dev_bangs}
  dev_black_hair: {extends: dev_young, dataset: dev_black_hair}
  dev_mouth: {extends: dev_young, dataset: dev_mouth}
  dev_man_glasses: {extends: dev_young, dataset: dev_man_glasses}
  dev_man_smiling: {extends: dev_young, dataset: dev_man_smiling}
  dev_animals: {extends: dev_young, dataset: dev_animals}
  dev_styles: {extends: dev_young, dataset: dev_styles}
  dev_control_young: {extends: dev_young, dataset: dev_control_young}
  dev_control_noisy: {extends: dev_young, dataset: dev_control_noisy}
  dev_control_animals: {extends: dev_young, dataset: dev_control_animals}
  final_glasses: {extends: dev_young, dataset: final_glasses}
  final_hat: {extends: dev_young, dataset: final_hat}
  final_smiling: {extends: dev_young, dataset: final_smiling}
  final_brown_hair: {extends: dev_young, dataset: final_brown_hair}
  final_wavy_hair: {extends: dev_young, dataset: final_wavy_hair}
  final_makeup: {extends: dev_young, dataset: final_makeup}
  final_things: {extends: dev_young, dataset: final_things}
  final_animals: {extends: dev_young, dataset: final_animals}
  final_control_wavy: {extends: dev_young, dataset: final_control_wavy}
  final_control_noisy: {extends: dev_young, dataset: final_control_noisy}
  final_control_things: {extends: dev_young, dataset: final_control_things}
  # The datasets of the study `real`, which has the other methods.
  skew: {extends: dev_young, dataset: pacs_skew_126px, methods: [ERM, WLA], seeds: [0, 1, 2, 3, 4]}
  celeba: {extends: skew, dataset: celeba_subset_84px}
  bar: {extends: skew, dataset: bar_224px}

  # The final tasks with answers, which are simulated from the datasets' attributes. Each seed asks
  # its own questions, and there is no search, so a run reads no attribute but its own answers.
  asked_final_glasses:
    extends: real.answered
    dataset: final_glasses
    methods: [ERM, Spread-24, Spread-48, Spread, Spread-192, Spread-mistakes, Adjusted]
    settings:
      Spread: {structure: {questions_per_seed: true}}
      Adjusted: {train: {weight_decay: 6e-4}} # where this ceiling is highest on the development half
  asked_final_hat: {extends: asked_final_glasses, dataset: final_hat}
  asked_final_smiling: {extends: asked_final_glasses, dataset: final_smiling}
  asked_final_brown_hair: {extends: asked_final_glasses, dataset: final_brown_hair}
  asked_final_wavy_hair: {extends: asked_final_glasses, dataset: final_wavy_hair}
  asked_final_makeup: {extends: asked_final_glasses, dataset: final_makeup}
  asked_final_things: {extends: asked_final_glasses, dataset: final_things}
  asked_final_animals: {extends: asked_final_glasses, dataset: final_animals}
  asked_waterbirds:
    extends: asked_final_glasses
    dataset: waterbirds_84px
    methods: [ERM, Spread-24, Spread-48, Spread, Spread-192, Spread-mistakes, Adjusted, Balanced]
    settings: {Balanced: {train: {weight_decay: 5e-3}}} # the middle of its range above
  asked_final_control_wavy: {extends: asked_final_glasses, dataset: final_control_wavy, methods: [ERM, Spread]}
  asked_final_control_noisy: {extends: asked_final_control_wavy, dataset: final_control_noisy}
  asked_final_control_things: {extends: asked_final_control_wavy, dataset: final_control_things}

figures:
  final:
    kind: bars
    experiments: &final
      final_glasses: Glasses, age
      final_hat: Hat, sex
      final_smiling: Smile, lipstick
      final_brown_hair: Brown hair, bangs
      final_wavy_hair: Wavy hair, sex
      final_makeup: Make-up, smile
      final_things: Four things, style
      final_animals: Two animals, style
    metric: worst_group
    baseline: ERM
    caption: The final half, by label and shortcut. Balanced has the true groups.
  answers:
    kind: bars
    experiments: &asked
      asked_final_glasses: Glasses, age
      asked_final_hat: Hat, sex
      asked_final_smiling: Smile, lipstick
      asked_final_brown_hair: Brown hair, bangs
      asked_final_wavy_hair: Wavy hair, sex
      asked_final_makeup: Make-up, smile
      asked_final_things: Four things, style
      asked_final_animals: Two animals, style
      asked_waterbirds: Waterbirds
    methods: [ERM, Spread, Spread-mistakes, Adjusted]
    metric: worst_group
    baseline: ERM
    caption: The same tasks with 96 simulated answers. Adjusted has the true groups, and is the ceiling.
  development:
    kind: bars
    metric: worst_group
    baseline: ERM
    experiments: [dev_young, dev_bangs, dev_black_hair, dev_mouth, dev_man_glasses, dev_man_smiling, dev_animals, dev_styles]
    caption: The development half, on which WLA was designed.

tables:
  final: {experiments: *final, metrics: [worst_group, group_mean], digits: 1}
  answers:
    experiments: *asked
    metrics: [worst_group, group_mean]
    digits: 1
    caption: The answers are simulated from the datasets' attributes.
  answered_controls:
    experiments: [asked_final_control_wavy, asked_final_control_noisy, asked_final_control_things]
    digits: 1
    caption: Tasks with no shortcut. The answers are simulated.
  controls:
    experiments: [final_control_wavy, final_control_noisy, final_control_things, dev_control_young, dev_control_noisy, dev_control_animals]
    digits: 1
    caption: Tasks with no shortcut.
  photographs:
    experiments: {skew: PACS-skew, celeba: CelebA subset, bar: BAR}
    metrics: [accuracy, group_mean, worst_group]
    digits: 1
