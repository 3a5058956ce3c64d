# PromptSRC, few-shot.
# cliptune train --trainer PromptSRC --dataset-config-file caltech101 --config-file vit_b16_c2_ep50_batch4_4+4ctx_few_shot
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
  MAX_EPOCH: 50
  NAME: sgd
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
