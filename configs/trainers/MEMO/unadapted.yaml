# The classifier as it is.
# cliptune train --trainer MEMO --dataset-config-file imagenet_a --config-file unadapted
MODEL:
  BACKBONE:
    NAME: "torchvision/resnet50"
TRAINER:
  MEMO:
    STEPS: 0
    BN_PRIOR: 1.0
