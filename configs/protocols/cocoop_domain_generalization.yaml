# CoCoOp (arXiv:2203.05557): trained on ImageNet, tested on its four shifts.
#   cliptune reproduce cocoop_domain_generalization
format: 1
title: Domain generalisation of CoCoOp
backbones: [ViT-B/16]
datasets: [imagenet, imagenetv2, imagenet_sketch, imagenet_a, imagenet_r]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  CoOp:
    trainer: CoOp
    options: {N_CTX: 4, CTX_INIT: "a photo of a"}
    train_on: imagenet
  CoCoOp:
    trainer: CoCoOp
    train_on: imagenet
