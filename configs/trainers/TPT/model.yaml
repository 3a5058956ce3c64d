# The ablation that tunes the whole model, with AugMix and no selection.
# cliptune train --trainer TPT --dataset-config-file imagenet_a --config-file model
MODEL:
  BACKBONE:
    NAME: "RN50"
TRAINER:
  TPT:
    PARAMS: "model"
    SELECTION_P: 1.0
