# PromptAlign on ImageNet's shifts.
# cliptune train --trainer PromptAlign --dataset-config-file imagenet_a --config-file DG_PAlign_vit_b16_c2_ep5_batch4_2ctx_cross_datasets --model-dir RUN
MODEL:
  BACKBONE:
    NAME: ViT-B/16
TRAINER:
  PROMPTALIGN:
    LR: 0.04
