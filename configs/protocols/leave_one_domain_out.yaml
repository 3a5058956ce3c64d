# Domain generalisation: each domain is tested after 16 shots a class from all the others.
#   cliptune reproduce leave_one_domain_out --datasets pacs
format: 1
title: Leave one domain out
backbones: [ViT-B/16]
datasets: [pacs, vlcs, office_home_dg, domainnet]
leave_one_domain_out: true
seeds: [1, 2, 3]
baseline: CLIP
methods:
  CLIP:
    trainer: ZeroshotCLIP
    one_seed: true
  Linear probe:
    trainer: LinearProbe
  Tip-Adapter:
    trainer: TipAdapter
  CoOp:
    trainer: CoOp
