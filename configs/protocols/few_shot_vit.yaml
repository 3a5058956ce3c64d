# CLIP-LoRA, PromptSRC, MMRL and TransCLIP: accuracy against the number of shots.
#   cliptune reproduce few_shot_vit
format: 1
title: Few-shot learning on a ViT
backbones: [ViT-B/16]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  CLIP-LoRA:
    trainer: CLIPLoRA
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
  PromptSRC:
    trainer: PromptSRC
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
  MMRL:
    trainer: MMRL
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
  TransCLIP:
    trainer: TransCLIP
    sweep: {DATASET.NUM_SHOTS: [1, 2, 4, 8, 16]}
