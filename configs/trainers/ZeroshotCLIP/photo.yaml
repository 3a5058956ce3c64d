# One template for every dataset, as in TPT's tables.
# cliptune train --trainer ZeroshotCLIP --dataset-config-file caltech101 --config-file photo
TRAINER:
  ZEROSHOTCLIP:
    TEMPLATES: ["a photo of a {}."]
