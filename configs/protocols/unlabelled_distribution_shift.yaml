# TDA, ADAPT and TransCLIP on ImageNet and its four shifts.
#   cliptune reproduce unlabelled_distribution_shift
format: 1
title: Online and transductive methods under distribution shift
backbones: [RN50, ViT-B/16]
datasets: [imagenet, imagenet_a, imagenetv2, imagenet_r, imagenet_sketch]
seeds: [1]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  TDA:
    trainer: TDA
  ADAPT (online):
    trainer: ADAPT
  ADAPT (transductive):
    trainer: TransductiveADAPT
  TransCLIP:
    trainer: TransCLIP
