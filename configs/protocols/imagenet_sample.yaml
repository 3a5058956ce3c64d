# The test-time methods on 1,000 photographs of ImageNet, with all its class names.
# docs/results.md has the outcome.
#   cliptune reproduce imagenet_sample --paired
# It is approximate and in bf16, as exact TPT would take 1,000 prompts through SigLIP three times
# for each picture. AugMix is off, as in TPT's paper on ImageNet, so all methods share their views.
# The others are in doubt about many more pictures than TPT, so they take the first 32 of its 64.
format: 1
title: Test-time methods on ImageNet's photographs
backbones: [google/siglip-base-patch16-224]
datasets: [imagenet]
baseline: Zero-shot
options: {TEST.MAX_SAMPLES: 1000, APPROXIMATE.ENABLED: true}
methods:
  Zero-shot:
    trainer: ZeroshotCLIP
    options: {PREC: bf16}
  TPT:
    trainer: TPT
    options: {PREC: bf16, N_VIEWS: 64, AUGMIX: false}
  TPS:
    trainer: TPS
    options: &fewer {PREC: bf16, N_VIEWS: 32, AUGMIX: false}
  ZERO:
    trainer: ZERO
    options: *fewer
  MTA:
    trainer: MTA
    options: *fewer
  ViewAverage:
    trainer: ViewAverage
    options: *fewer
  Template ensemble:
    trainer: ZeroshotCLIP2
    options: {PREC: bf16}
