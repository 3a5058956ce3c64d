# VPT, base to new classes.
# cliptune train --trainer VPT --dataset-config-file caltech101 --config-file vit_b16_c2_ep5_batch4_4
MODEL:
  BACKBONE:
    NAME: ViT-B/16
DATASET:
  NUM_SHOTS: 16
DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 4
INPUT:
  TRANSFORMS: [random_resized_crop, random_flip, normalize]
OPTIM:
  LR: 0.0025
  LR_SCHEDULER: cosine
  MAX_EPOCH: 5
  NAME: sgd
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
TRAINER:
  VPT:
    N_CTX_VISION: 8
