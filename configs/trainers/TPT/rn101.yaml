# TPT on RN101.
# cliptune train --trainer TPT --dataset-config-file imagenet_a --config-file rn101
MODEL:
  BACKBONE:
    NAME: "RN101"
TRAINER:
  TPT:
    N_VIEWS: 64
    SELECTION_P: 0.1
    STEPS: 1
    CTX_INIT: "a photo of a"
