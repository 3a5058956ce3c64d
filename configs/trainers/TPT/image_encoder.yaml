# The ablation that tunes the image encoder, with AugMix and no selection.
# cliptune train --trainer TPT --dataset-config-file imagenet_a --config-file image_encoder
MODEL:
  BACKBONE:
    NAME: "RN50"
TRAINER:
  TPT:
    PARAMS: "image_encoder"
    SELECTION_P: 1.0
