# TPT (arXiv:2209.07511): the number of tuning steps.
#   cliptune reproduce ablation_steps
format: 1
title: Number of steps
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
    sweep: {STEPS: [1, 2, 3, 4]}
