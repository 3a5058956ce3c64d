# TPT (arXiv:2209.07511): what selection and tuning each add to the same views.
#   cliptune reproduce confidence_selection
format: 1
title: Confidence selection
backbones: [RN50]
datasets: [imagenet, imagenet_a, imagenetv2, imagenet_r, imagenet_sketch]
seeds: [1]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    options: {TEMPLATES: ["a photo of a {}."]}
    one_seed: true
  Mean of views without selection:
    trainer: ViewAverage
    options: {SELECTION_P: 1.0}
  Mean of views:
    trainer: ViewAverage
    options: {SELECTION_P: 0.1}
  Vote of views without selection:
    trainer: ViewVote
    options: {SELECTION_P: 1.0}
  Vote of views:
    trainer: ViewVote
    options: {SELECTION_P: 0.1}
  TPT without selection:
    trainer: TPT
    options: {SELECTION_P: 1.0}
  TPT:
    trainer: TPT
