# ProKeR on RN50.
# cliptune train --trainer ProKeR --dataset-config-file caltech101 --config-file rn50
MODEL:
  BACKBONE:
    NAME: RN50
DATASET:
  NUM_SHOTS: 16
INPUT:
  RRCROP_SCALE: [0.5, 1.0]
  TRANSFORMS: [random_resized_crop, random_flip, normalize]
