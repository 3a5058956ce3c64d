# TPT (arXiv:2209.07511): trained on each of ten datasets, tested on each.
#   cliptune reproduce cross_dataset_matrix
format: 1
title: From each dataset to each other
backbones: [RN50]
datasets: &ten
  [oxford_flowers, dtd, oxford_pets, stanford_cars, ucf101, caltech101, food101, sun397,
   fgvc_aircraft, eurosat]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a photo of a {}."]}
    one_seed: true
  CoOp:
    trainer: CoOp
    options: {N_CTX: 4}
    train_on: *ten
  CoCoOp:
    trainer: CoCoOp
    train_on: *ten
  TPT:
    trainer: TPT
