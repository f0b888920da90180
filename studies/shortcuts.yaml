# Shortcuts among real images. Methods are designed on the tasks named dev_, and judged on those
# named final_. No pair of a label and an attribute is in both halves.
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
