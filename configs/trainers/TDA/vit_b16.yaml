# TDA on ViT-B/16.
# cliptune train --trainer TDA --dataset-config-file caltech101 --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: ViT-B/16
