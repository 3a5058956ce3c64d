# The 80 templates: the row "Ensemble" of TPT's tables.
# cliptune train --trainer ZeroshotCLIP --dataset-config-file caltech101 --config-file ensemble
TRAINER:
  ZEROSHOTCLIP:
    TEMPLATES: ["openai80"]
