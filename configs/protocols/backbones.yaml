# CoOp (arXiv:2109.01134): one prompt, an ensemble of prompts and a learned one, on each backbone.
#   cliptune reproduce backbones
format: 1
title: Backbones and prompt ensembling
backbones: [RN50, RN101, ViT-B/32, ViT-B/16]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  Prompt ensembling:
    trainer: ZeroshotCLIP2
    one_seed: true
  CoOp:
    trainer: CoOp
