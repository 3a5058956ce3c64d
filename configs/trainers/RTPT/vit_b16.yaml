# RTPT on ViT-B/16.
# cliptune train --trainer RTPT --dataset-config-file imagenet_a --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
TRAINER:
  RTPT:
    N_VIEWS: 64
