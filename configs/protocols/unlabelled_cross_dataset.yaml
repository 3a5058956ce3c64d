# TDA, ADAPT and TransCLIP: no labels, but other test images, on eleven datasets.
#   cliptune reproduce unlabelled_cross_dataset
format: 1
title: Online and transductive methods
backbones: [RN50, ViT-B/16]
datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101,
           fgvc_aircraft, sun397, dtd, eurosat, ucf101]
seeds: [1]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  TDA:
    trainer: TDA
  ADAPT (online):
    trainer: ADAPT
  ADAPT (transductive):
    trainer: TransductiveADAPT
  TransCLIP:
    trainer: TransCLIP
