# TPT (arXiv:2209.07511): ImageNet and its four shifts.
#   cliptune reproduce distribution_shift
format: 1
title: Natural distribution shifts
backbones: [RN50, ViT-B/16]
datasets: [imagenet, imagenet_a, imagenetv2, imagenet_r, imagenet_sketch]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a photo of a {}."]}
    one_seed: true
  Ensemble:
    trainer: ZeroshotCLIP
    options: {TEMPLATES: [openai80]}
    one_seed: true
  CoOp:
    trainer: CoOp
    options: {N_CTX: 4}
    train_on: imagenet
  CoCoOp:
    trainer: CoCoOp
    train_on: imagenet
  TPT:
    trainer: TPT
  TPT + CoOp:
    trainer: TPT
    start_from: CoOp
  TPT + CoCoOp:
    trainer: TPT
    start_from: CoCoOp
