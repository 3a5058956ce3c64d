# CoCoOp (arXiv:2203.05557): trained on ImageNet, tested on ten other datasets.
#   cliptune reproduce cross_dataset_transfer
format: 1
title: Cross-dataset transfer
backbones: [ViT-B/16]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
seeds: [1, 2, 3]
baseline: CoOp
methods:
  CoOp:
    trainer: CoOp
    options: {N_CTX: 4, CTX_INIT: "a photo of a"}
    train_on: imagenet
  CoCoOp:
    trainer: CoCoOp
    train_on: imagenet
