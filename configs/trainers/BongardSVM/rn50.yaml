# Bongard-HOI under the TPT paper's protocol: whole images.
# cliptune train --trainer BongardSVM --dataset-config-file bongard_hoi --config-file rn50
MODEL:
  BACKBONE:
    NAME: "RN50"
DATASET:
  BONGARD_PROTOCOL: "tpt"
