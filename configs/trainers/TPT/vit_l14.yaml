# TPT on ViT-L/14.
# cliptune train --trainer TPT --dataset-config-file imagenet_a --config-file vit_l14
MODEL:
  BACKBONE:
    NAME: "ViT-L/14"
TRAINER:
  TPT:
    N_VIEWS: 64
    SELECTION_P: 0.1
    STEPS: 1
    CTX_INIT: "a photo of a"
