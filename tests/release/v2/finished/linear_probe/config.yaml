APPROXIMATE:
  CAUTION: 1.0
  ENABLED: false
  FASTEST_PREC: true
CACHE:
  ENABLED: true
  LIMIT_GB: 20.0
DATALOADER:
  NUM_WORKERS: 4
  TEST:
    BATCH_SIZE: 32
  TRAIN_X:
    BATCH_SIZE: 32
DATASET:
  BONGARD_PROTOCOL: official
  CUE: false
  NAME: Folder
  NAMES: ''
  NUM_SHOTS: 16
  ROOT: pictures
  SKIP_UNREADABLE: false
  SUBSAMPLE_CLASSES: all
INPUT:
  INTERPOLATION: bilinear
  PIXEL_MEAN:
  - 0.485
  - 0.456
  - 0.406
  PIXEL_STD:
  - 0.229
  - 0.224
  - 0.225
  RRCROP_SCALE:
  - 0.08
  - 1.0
  SIZE:
  - 224
  - 224
  TRANSFORMS:
  - random_resized_crop
  - random_flip
  - normalize
MODEL:
  BACKBONE:
    NAME: toy
  FAST_PATH: true
  INIT_WEIGHTS: ''
OPTIM:
  ADAM_BETA1: 0.9
  ADAM_BETA2: 0.999
  GAMMA: 0.1
  LR: 0.002
  LR_SCHEDULER: cosine
  MAX_EPOCH: 1
  MOMENTUM: 0.9
  NAME: sgd
  SGD_NESTEROV: false
  STEPSIZE:
  - -1
  WARMUP_CONS_LR: 1.0e-05
  WARMUP_EPOCH: 1
  WARMUP_MIN_LR: 1.0e-05
  WARMUP_TYPE: constant
  WEIGHT_DECAY: 0.0005
OUTPUT_DIR: finished/linear_probe
RESUME: ''
SEED: 1
TEST:
  EVALUATOR: Classification
  FINAL_MODEL: last_step
  KEEP_LOGITS: false
  MAX_SAMPLES: -1
  NO_TEST: false
  PER_CLASS_RESULT: false
  SPLIT: test
  TUNING_BATCH: 0
TRAIN:
  CHECKPOINT_FREQ: 0
  PRINT_FREQ: 10
TRAINER:
  LINEARPROBE:
    C: null
    PREC: fp32
  NAME: LinearProbe
USE_CUDA: true
VERBOSE: true
