# TPT (arXiv:2209.07511): ten datasets; the few-shot methods are trained on ImageNet.
#   cliptune reproduce cross_dataset
format: 1
title: From ImageNet to other datasets
backbones: [RN50, ViT-B/16]
datasets: [oxford_flowers, dtd, oxford_pets, stanford_cars, ucf101, caltech101, food101, sun397,
           fgvc_aircraft, eurosat]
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
