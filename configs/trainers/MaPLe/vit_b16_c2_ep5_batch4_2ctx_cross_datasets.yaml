# MaPLe, transfer from ImageNet.
# cliptune train --trainer MaPLe --dataset-config-file imagenet --config-file vit_b16_c2_ep5_batch4_2ctx_cross_datasets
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
  LR: 0.0026
  LR_SCHEDULER: cosine
  MAX_EPOCH: 2
  NAME: sgd
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
TRAINER:
  MAPLE:
    PROMPT_DEPTH: 3
