# TPT on ViT-B/16.
# cliptune train --trainer TPT --dataset-config-file imagenet_a --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
TRAINER:
  TPT:
    N_VIEWS: 64
    SELECTION_P: 0.1
    STEPS: 1
    CTX_INIT: "a photo of a"
