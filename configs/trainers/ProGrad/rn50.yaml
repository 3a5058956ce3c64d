# ProGrad on RN50, for 200 epochs.
# cliptune train --trainer ProGrad --dataset-config-file caltech101 --config-file rn50
MODEL:
  BACKBONE:
    NAME: RN50
DATASET:
  NUM_SHOTS: 16
INPUT:
  TRANSFORMS: [random_resized_crop, random_flip, normalize]
OPTIM:
  LR: 0.002
  LR_SCHEDULER: cosine
  MAX_EPOCH: 200
  NAME: sgd
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
