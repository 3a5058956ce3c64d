# ViewVote on ViT-B/16.
# cliptune train --trainer ViewVote --dataset-config-file imagenet_a --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
TRAINER:
  VIEWVOTE:
    N_VIEWS: 64
