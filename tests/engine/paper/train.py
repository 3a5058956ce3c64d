"""A repository in the style of CoOp's descendants, which the tests copy and run."""

import argparse

import trainers.soft  # noqa: F401
from dassl.config import get_cfg_default
from yacs.config import CfgNode


def extend_cfg(cfg):
    cfg.TRAINER.Soft = CfgNode({"N_CTX": 4, "CSC": False, "PREC": "fp16", "BLEND": args.blend})


def setup_cfg(args):
    cfg = get_cfg_default()
    extend_cfg(cfg)
    cfg.merge_from_file(args.config_file)
    cfg.merge_from_list(args.opts)
    if cfg.DATASET.NUM_SHOTS == 1:
        cfg.merge_from_list(["OPTIM.MAX_EPOCH", "7"])
    return cfg


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--blend", type=float, default=0.0)
    args = parser.parse_args()
    raise SystemExit("The script was run.")
