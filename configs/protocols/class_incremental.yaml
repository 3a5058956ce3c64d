# CoCoOp (arXiv:2203.05557): trained on half of the classes, tested on all at once.
#   cliptune reproduce class_incremental
format: 1
title: Class-incremental test
backbones: [ViT-B/16]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  CoOp:
    trainer: CoOp
    options: {N_CTX: 4, CTX_INIT: "a photo of a"}
    train_classes: base
  CoCoOp:
    trainer: CoCoOp
    train_classes: base
