# CLIPLoRA on ViT-B/16.
# cliptune train --trainer CLIPLoRA --dataset-config-file caltech101 --config-file vit_b16
MODEL:
  BACKBONE:
    NAME: ViT-B/16
DATASET:
  NUM_SHOTS: 16
INPUT:
  TRANSFORMS: [random_resized_crop, random_flip, normalize]
OPTIM:
  LR: 0.0002
  LR_SCHEDULER: cosine
  MAX_EPOCH: 50
  NAME: adamw
  WARMUP_EPOCH: -1
  WARMUP_TYPE: constant
  WEIGHT_DECAY: 0.01
