datasets:
  pacs_skew_126px: {builder: pacs_skew, size: 126}
  celeba_subset_84px: {builder: celeba_subset, size: 84}
  bar_224px: {builder: bar}
  pacs_mixed_84px: {builder: pacs, size: 84, test_share: 0.3}
experiments:
  frozen: {dataset: pacs_skew_126px, methods: [ERM], seeds: [100], model: {backbone: facebook/dinov2-small, frozen: true}, train: {steps: 100, image_size: stored, evaluations: 1}}
  celeba: {extends: frozen, dataset: celeba_subset_84px}
  bar: {extends: frozen, dataset: bar_224px}
  pacs: {extends: frozen, dataset: pacs_mixed_84px}
