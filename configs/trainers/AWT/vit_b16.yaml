# AWT on ViT-B/16.
# cliptune train --trainer AWT --dataset-config-file eurosat --config-file vit_b16 TRAINER.AWT.DESCRIPTIONS eurosat.json
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
