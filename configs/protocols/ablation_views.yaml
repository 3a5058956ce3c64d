# TPT (arXiv:2209.07511): the number of views.
#   cliptune reproduce ablation_views
format: 1
title: Number of views
backbones: [RN50]
datasets: [imagenet_a]
seeds: [1]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a photo of a {}."]}
    one_seed: true
  TPT:
    trainer: TPT
    sweep: {N_VIEWS: [2, 4, 8, 16, 32, 64, 128]}
