# MaPLe, base to new classes.
# cliptune train --trainer MaPLe --dataset-config-file caltech101 --config-file vit_b16_c2_ep5_batch4_2ctx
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
  LR: 0.0035
  LR_SCHEDULER: cosine
  MAX_EPOCH: 5
  NAME: sgd
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
TRAINER:
  MAPLE:
    PROMPT_DEPTH: 9
