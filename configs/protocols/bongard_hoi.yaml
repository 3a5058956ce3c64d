# TPT (arXiv:2209.07511): context-dependent visual reasoning.
#   cliptune reproduce bongard_hoi
format: 1
title: Bongard-HOI
backbones: [RN50]
datasets: [bongard_hoi]
seeds: [1]
methods:
  TPT:
    trainer: BongardTPT
    options: {DATASET.BONGARD_PROTOCOL: tpt}
  TPT (official protocol):
    trainer: BongardTPT
    options: {DATASET.BONGARD_PROTOCOL: official}
  SVM (official protocol):
    trainer: BongardSVM
    options: {DATASET.BONGARD_PROTOCOL: official}
