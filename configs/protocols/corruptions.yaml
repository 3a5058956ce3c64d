# The test-time methods on corrupted photographs.
# docs/results.md has the outcome.
#   cliptune reproduce corruptions --paired
# It is approximate, in bf16 and on half of the papers' 64 views, to take hours on a CPU and not days.
# AugMix is off, as in TPT's paper on ImageNet's shifts, and as it always is for ZERO and MTA.
format: 1
title: Test-time methods under ImageNet-C's corruptions
backbones: [google/siglip-base-patch16-224]
datasets: [caltech101]
corruptions: [gaussian_noise-5, glass_blur-5]
baseline: Zero-shot
options: {TEST.MAX_SAMPLES: 400, APPROXIMATE.ENABLED: true}
methods:
  Zero-shot:
    trainer: ZeroshotCLIP
    options: {PREC: bf16}
  Template ensemble:
    trainer: ZeroshotCLIP2
    options: {PREC: bf16}
  TPT:
    trainer: TPT
    options: &papers {PREC: bf16, N_VIEWS: 32, AUGMIX: false}
  C-TPT:
    trainer: CTPT
    options: *papers
  TPS:
    trainer: TPS
    options: *papers
  MTA:
    trainer: MTA
    options: *papers
  ZERO:
    trainer: ZERO
    options: *papers
  ViewAverage, mild views:
    trainer: ViewAverage
    options: &mild
      {PREC: bf16, N_VIEWS: 12, AUGMIX: false, MIN_AREA: 0.8, KEEP_SHAPE: true, SELECTION_P: 0.25}
  TPS, mild views:
    trainer: TPS
    options: {<<: *mild, LR: 0.005}
  TPT, mild views:
    trainer: TPT
    options: {<<: *mild, LR: 0.08}
