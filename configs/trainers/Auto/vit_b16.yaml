# What `cliptune fit` does, on 16 shots of a benchmark.
# cliptune train --trainer Auto --dataset-config-file caltech101 --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
DATASET:
  NUM_SHOTS: 16
