# TDA on RN50.
# cliptune train --trainer TDA --dataset-config-file caltech101 --config-file rn50
MODEL:
  BACKBONE:
    NAME: RN50
