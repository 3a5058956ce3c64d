# PromptSRC, base to new classes.
# cliptune train --trainer PromptSRC --dataset-config-file caltech101 --config-file vit_b16_c2_ep20_batch4_4+4ctx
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
  MAX_EPOCH: 20
  NAME: sgd
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
TRAINER:
  PROMPTSRC:
    GPA_MEAN: 15.0
    GPA_STD: 1.0
