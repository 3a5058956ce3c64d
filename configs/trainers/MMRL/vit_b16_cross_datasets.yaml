# MMRL, transfer from ImageNet.
# cliptune train --trainer MMRL --dataset-config-file imagenet --config-file vit_b16_cross_datasets
MODEL:
  BACKBONE:
    NAME: ViT-B/16
DATASET:
  NUM_SHOTS: 16
DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32
INPUT:
  RRCROP_SCALE: [0.5, 1.0]
  TRANSFORMS: [random_resized_crop, random_flip, normalize]
OPTIM:
  LR: 0.001
  LR_SCHEDULER: cosine
  MAX_EPOCH: 1
  NAME: adamw
  WARMUP_EPOCH: -1
  WARMUP_TYPE: constant
TRAINER:
  MMRL:
    TASK: CD
