# CoCoOp on ViT-B/16, from the words "a photo of a".
# cliptune train --trainer CoCoOp --dataset-config-file caltech101 --config-file vit_b16_c4_ep10_batch1_ctxv1
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
DATASET:
  NUM_SHOTS: 16
DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 1
INPUT:
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]
OPTIM:
  NAME: "sgd"
  LR: 0.002
  MAX_EPOCH: 10
  LR_SCHEDULER: "cosine"
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
TRAINER:
  COCOOP:
    N_CTX: 4
    CTX_INIT: "a photo of a"
