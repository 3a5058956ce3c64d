# PromptAlign on the ten other datasets.
# cliptune train --trainer PromptAlign --dataset-config-file caltech101 --config-file finegrain_PAlign_vit_b16_c2_ep5_batch4_2ctx_cross_datasets --model-dir RUN
MODEL:
  BACKBONE:
    NAME: ViT-B/16
TRAINER:
  PROMPTALIGN:
    LR: 0.0005
