# TPT (arXiv:2209.07511): the share of views that is kept.
#   cliptune reproduce ablation_selection
format: 1
title: Share of views kept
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
    sweep: {SELECTION_P: [0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0]}
