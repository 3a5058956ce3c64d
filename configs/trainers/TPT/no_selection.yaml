# "Baseline TPT": every view is kept.
# cliptune train --trainer TPT --dataset-config-file imagenet_a --config-file no_selection
TRAINER:
  TPT:
    SELECTION_P: 1.0
