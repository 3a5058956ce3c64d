# Tip-Adapter, CLIP-Adapter and ProGrad: accuracy against the number of shots.
#   cliptune reproduce few_shot_adapters
format: 1
title: Few-shot adapters
backbones: [RN50]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  Tip-Adapter:
    trainer: TipAdapter
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
  Tip-Adapter-F:
    trainer: TipAdapterF
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
  CLIP-Adapter:
    trainer: CLIPAdapter
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
  ProGrad:
    trainer: ProGrad
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
