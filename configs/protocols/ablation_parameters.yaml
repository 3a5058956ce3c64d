# TPT (arXiv:2209.07511): which parameters are tuned, with AugMix and no selection.
#   cliptune reproduce ablation_parameters
format: 1
title: Tuned parameters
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
    options: {AUGMIX: true, SELECTION_P: 1.0}
    sweep: {PARAMS: [prompt, text_encoder, image_encoder, model]}
