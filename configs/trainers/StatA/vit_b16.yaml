# StatA on ViT-B/16.
# cliptune train --trainer StatA --dataset-config-file eurosat --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
