# TPT (arXiv:2209.07511): confidence selection helps MEMO on a supervised classifier too.
#   cliptune reproduce memo
format: 1
title: MEMO with confidence selection
backbones: [torchvision/resnet50]
datasets: [imagenet, imagenet_a, imagenetv2, imagenet_r, imagenet_sketch]
seeds: [1]
baseline: Unadapted
methods:
  Unadapted:
    trainer: MEMO
    options: {STEPS: 0, BN_PRIOR: 1.0}
    one_seed: true
  MEMO:
    trainer: MEMO
    sweep: {SELECTION_P: [1.0, 0.7, 0.5, 0.3, 0.1]}
