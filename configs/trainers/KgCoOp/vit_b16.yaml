# KgCoOp.
# cliptune train --trainer KgCoOp --dataset-config-file caltech101 --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
DATASET:
  NUM_SHOTS: 16
DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 128
INPUT:
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]
OPTIM:
  NAME: "sgd"
  LR: 0.002
  MAX_EPOCH: 100
  LR_SCHEDULER: "cosine"
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
TRAINER:
  KGCOOP:
    WEIGHT: 8.0
