# MEMO with TPT's confidence selection. SELECTION_P 1.0 is plain MEMO.
# cliptune train --trainer MEMO --dataset-config-file imagenet_a --config-file resnet50
MODEL:
  BACKBONE:
    NAME: "torchvision/resnet50"
TRAINER:
  MEMO:
    SELECTION_P: 0.1
