# TPT on RN50.
# cliptune train --trainer TPT --dataset-config-file imagenet_a --config-file rn50
MODEL:
  BACKBONE:
    NAME: "RN50"
TRAINER:
  TPT:
    N_VIEWS: 64
    SELECTION_P: 0.1
    STEPS: 1
    CTX_INIT: "a photo of a"
