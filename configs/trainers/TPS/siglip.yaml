# TPS on mild views, for SigLIP. The settings were chosen on validation pictures of another shift.
# cliptune train --trainer TPS --dataset-config-file caltech101 --config-file siglip DATASET.CORRUPTION gaussian_noise-5
MODEL:
  BACKBONE:
    NAME: google/siglip-base-patch16-224
TRAINER:
  TPS:
    N_VIEWS: 12
    AUGMIX: False
    MIN_AREA: 0.8
    KEEP_SHAPE: True
    SELECTION_P: 0.25
    LR: 0.005
