# The test-time methods on 1,000 photographs of ImageNet, with all its class names.
# docs/results.md has the outcome.
#   cliptune reproduce imagenet_sample --paired
# It is approximate and in bf16, as exact TPT would take 1,000 prompts through SigLIP three times
# for each picture. AugMix is off, as in TPT's paper on ImageNet, so all methods share their views.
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
    options: &papers {PREC: bf16, N_VIEWS: 64, AUGMIX: false}
  TPS:
    trainer: TPS
    options: *papers
  ZERO:
    trainer: ZERO
    options: *papers
  MTA:
    trainer: MTA
    options: *papers
  ViewAverage:
    trainer: ViewAverage
    options: *papers
  Template ensemble:
    trainer: ZeroshotCLIP2
    options: {PREC: bf16}
