# Seven templates and the dataset's own.
# cliptune train --trainer ZeroshotCLIP2 --dataset-config-file caltech101 --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
