# The linear probe on 16 shots.
# cliptune train --trainer LinearProbe --dataset-config-file caltech101 --config-file rn50
MODEL:
  BACKBONE:
    NAME: "RN50"
DATASET:
  NUM_SHOTS: 16
