# TPT (arXiv:2209.07511): later test-time methods on its benchmarks. Not a table of the paper.
#   cliptune reproduce later_methods
format: 1
title: Later test-time methods
backbones: [ViT-B/16]
datasets: [imagenet, imagenet_a, imagenetv2, imagenet_r, imagenet_sketch]
seeds: [1]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a photo of a {}."]}
    one_seed: true
  TPT:
    trainer: TPT
  C-TPT:
    trainer: CTPT
  R-TPT:
    trainer: RTPT
  TPS:
    trainer: TPS
  ZERO:
    trainer: ZERO
  MTA:
    trainer: MTA
