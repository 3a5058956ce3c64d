# IVLP as PromptSRC's baseline.
# cliptune train --trainer IVLP --dataset-config-file caltech101 --config-file vit_b16_c2_ep20_batch4_4+4ctx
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
  IVLP:
    N_CTX_TEXT: 4
    N_CTX_VISION: 4
    PROMPT_DEPTH_TEXT: 9
    PROMPT_DEPTH_VISION: 9
