# CTPT on ViT-B/16.
# cliptune train --trainer CTPT --dataset-config-file imagenet_a --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
TRAINER:
  CTPT:
    N_VIEWS: 64
