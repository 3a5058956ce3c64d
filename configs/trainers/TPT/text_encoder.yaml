# The ablation that tunes the text encoder, with AugMix and no selection.
# cliptune train --trainer TPT --dataset-config-file imagenet_a --config-file text_encoder
MODEL:
  BACKBONE:
    NAME: "RN50"
TRAINER:
  TPT:
    PARAMS: "text_encoder"
    SELECTION_P: 1.0
