# CoOp (arXiv:2109.01134): accuracy against the number of training images a class.
#   cliptune reproduce few_shot
format: 1
title: Few-shot learning
backbones: [RN50]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  Linear probe:
    trainer: LinearProbe
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
  CoOp:
    trainer: CoOp
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
  CoOp middle:
    trainer: CoOp
    options: {CLASS_TOKEN_POSITION: middle}
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
  CoOp CSC:
    trainer: CoOp
    options: {CSC: true}
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
  CoOp middle CSC:
    trainer: CoOp
    options: {CLASS_TOKEN_POSITION: middle, CSC: true}
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
