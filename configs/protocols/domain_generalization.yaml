# CoOp (arXiv:2109.01134): trained on ImageNet, tested on its four shifts.
#   cliptune reproduce domain_generalization
format: 1
title: Domain generalisation
backbones: [RN50, RN101, ViT-B/32, ViT-B/16]
datasets: [imagenet, imagenetv2, imagenet_sketch, imagenet_a, imagenet_r]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  Linear probe:
    trainer: LinearProbe
    train_on: imagenet
  CoOp (M = 16):
    trainer: CoOp
    train_on: imagenet
  CoOp (M = 4):
    trainer: CoOp
    options: {N_CTX: 4}
    train_on: imagenet
