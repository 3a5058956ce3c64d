# CoOp on ViT-L/14, 50 epochs: for 1 shot, and for ImageNet.
# cliptune train --trainer CoOp --dataset-config-file caltech101 --config-file vit_l14_ep50
MODEL:
  BACKBONE:
    NAME: "ViT-L/14"
DATASET:
  NUM_SHOTS: 16
DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32
INPUT:
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]
OPTIM:
  NAME: "sgd"
  LR: 0.002
  MAX_EPOCH: 50
  LR_SCHEDULER: "cosine"
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
