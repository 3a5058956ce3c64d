# The dataset's own template, as in CoOp's tables.
# cliptune train --trainer ZeroshotCLIP --dataset-config-file caltech101 --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
