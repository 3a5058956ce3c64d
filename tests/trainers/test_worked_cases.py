"""Each method against its definition, written out the slow way for one image."""

import copy
import math
from collections import Counter

import numpy as np
import open_clip
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune.adaptation import Views
from cliptune.backbone import Precision
from cliptune.engine.run.job import Job, build_config
from cliptune.trainers.linear_probe import best_exponent
from plain import adamw, encode, entropy, image_features
from runs import confidences, logits_of, run_toy, toy_trainer


class Case:
    """A trainer, one test picture's 30 views, and the plain ingredients of every method."""

    def __init__(self, name, *overrides, picture=47, backbone="toy"):
        self.trainer = trainer = toy_trainer(
            name, f"TRAINER.{name.upper()}.N_VIEWS", 30, *overrides, backbone=backbone
        )
        self.model, self.scale = trainer.clip.model, trainer.clip.logit_scale
        self.names = trainer.dataset.classnames
        item = trainer.dataset.test[picture]
        self.ours = logits_of(trainer, [item])[0]
        self.pixels = trainer.clip.normalize(trainer.view_maker.pixels(trainer.dataset.read(item)))
        self.f = self.model.encode_image(self.pixels, normalize=True)
        self.t = encode(self.model, self.names)
        self.p = (self.scale * self.f @ self.t.T).softmax(1)
        self.kept = entropy(self.p).argsort()[:3]
        self.context = self.model.token_embedding(open_clip.tokenize("a photo of a"))[0, 1:5]

    def tuned(self, start, classes_of, loss_of, lr=0.005):
        """The class features after AdamW's steps."""

        def loss(x):
            t = classes_of(x)
            return loss_of((self.scale * self.f[self.kept] @ t.T).softmax(1), t)

        return classes_of(adamw(start, loss, lr, self.trainer.options.STEPS))

    def tuned_prompt(self, loss_of):
        return self.tuned(self.context, lambda c: encode(self.model, self.names, c), loss_of)

    def check(self, expected):
        assert_close(self.ours, expected, atol=1e-3, rtol=0)
        assert (self.ours - self.scale * self.t @ self.f[0]).abs().max() > 1e-2


@pytest.fixture(params=[1, 3], ids=["1 step", "3 steps"])
def tuning(request, backbone):
    """A first AdamW step shows only the gradient's signs. Later ones show its sizes too."""
    return lambda name: Case(name, f"TRAINER.{name}.STEPS", request.param, backbone=backbone)


def test_tpt(tuning):
    case = tuning("TPT")
    case.check(case.scale * case.tuned_prompt(lambda p, t: entropy(p.mean(0))) @ case.f[0])


def test_ctpt(tuning):
    case = tuning("CTPT")

    def loss(p, t):
        return entropy(p.mean(0)) - 50 * sum((row - t.mean(0)).norm() for row in t) / len(t)

    case.check(case.scale * case.tuned_prompt(loss) @ case.f[0])


def test_rtpt(tuning):
    case = tuning("RTPT")
    t = case.tuned_prompt(lambda p, t: entropy(p).mean())
    cosines = [
        sorted(float(a @ b) for j, b in enumerate(case.f) if j != i) for i, a in enumerate(case.f)
    ]
    weights = (torch.tensor([np.mean(row[-20:]) for row in cosines]) / 0.01).softmax(0).float()
    case.check(weights @ (case.scale * case.f @ t.T))


def test_tps(tuning):
    case = tuning("TPS")
    t = case.tuned(
        torch.zeros_like(case.t),
        lambda d: F.normalize(case.t + d),
        lambda p, t: entropy(p.mean(0)),
        0.001,
    )
    case.check(case.scale * t @ case.f[0])


@pytest.mark.parametrize("picture", [47, 130])
def test_mta(picture, backbone):
    case = Case("MTA", picture=picture, backbone=backbone)
    f, p = case.f.double().numpy(), case.p.double().numpy()
    h2 = np.array([np.sort(((f - view) ** 2).sum(1))[1:9].mean() / 2 for view in f])
    y, m = np.full(30, 1 / 30), f[0]
    for _ in range(5):
        density = np.exp(-((f - m) ** 2).sum(1) / (2 * h2))
        for _ in range(5):
            y = np.exp((density + 4 * (p @ p.T) @ y) / 0.2)
            y /= y.sum()
        for _ in range(5):
            m = (y * np.exp(-((f - m) ** 2).sum(1) / (2 * h2))) @ f
            m /= np.linalg.norm(m)
    case.check(case.scale * case.t @ torch.tensor(m).float())


@pytest.mark.parametrize("name", ["ZeroshotCLIP", "ZeroshotCLIP2"])
def test_zero_shot(name, backbone):
    trainer = toy_trainer(name, backbone=backbone)
    model, names, items = trainer.clip.model, trainer.dataset.classnames, trainer.dataset.test[::40]
    templates = ["a photo of a {}."]
    if name == "ZeroshotCLIP2":
        templates += [write("{}") for write in open_clip.SIMPLE_IMAGENET_TEMPLATES]
    t = F.normalize(sum(encode(model, names, template=template) for template in templates))
    f = image_features(model, [item.impath for item in items])
    assert_close(logits_of(trainer, items), model.logit_scale.exp() * f @ t.T, atol=1e-4, rtol=0)


def test_zero_gives_the_confident_views_votes():
    case = Case("ZERO", picture=10)
    votes = Counter(case.p[entropy(case.p).argsort()[:9]].argmax(1).tolist())
    assert votes != Counter(case.p[entropy(case.p).argsort()[-9:]].argmax(1).tolist())
    shares = [votes[c] / 9 for c in range(10)]
    assert case.ours.softmax(0).tolist() == pytest.approx(shares, abs=1e-3)


def test_the_controls():
    case = Case("ViewAverage")
    assert_close(case.ours.softmax(0), case.p[case.kept].mean(0))
    case = Case("ViewVote", "TRAINER.VIEWVOTE.SELECTION_P", 1)
    votes = Counter(case.p.argmax(1).tolist())
    assert case.ours.softmax(0).tolist() == pytest.approx(
        [votes[c] / 30 for c in range(10)], abs=1e-3
    )


@pytest.mark.parametrize(
    ("views", "winner"),
    [
        # From most to least confident. The first half votes.
        ([(0, 9, 0), (8, 0, 0), (0, 7, 0), (3, 0, 0), (2, 0, 0), (1, 0, 0)], 1),
        ([(9, 0, 0), (0, 8, 0), (1, 0, 6), (0, 2, 0)], 1),  # A later view votes for a tied class.
        ([(9, 0, 0), (0, 8, 0), (0, 1, 6), (1, 0, 2)], 1),  # None does: the first one's logits.
        ([(0, 9, 0), (8, 0, 0), (1, 0, 6), (0, 1, 2)], 0),
    ],
)
def test_zero(views, winner):
    zero = toy_trainer("ZERO", "TRAINER.ZERO.SELECTION_P", 0.5)
    zero.untuned_logits = lambda _: torch.tensor(views[::-1], dtype=torch.float)[None]
    assert zero.adapt(Views(torch.empty(0))).argmax() == winner


@pytest.mark.parametrize("group", ["text_encoder", "image_encoder", "model"])
def test_tuning_weights(group):
    case = Case("TPT", "TRAINER.TPT.PARAMS", group, "TRAINER.TPT.LR", 0.01)
    model, context = (
        copy.deepcopy(case.model),
        case.context.clone().requires_grad_(group == "model"),
    )
    for name, weight in model.named_parameters():
        side = "image_encoder" if name.startswith("visual") else "text_encoder"
        weight.requires_grad_(name != "logit_scale" and group in (side, "model"))

    def logits(views):
        f = model.encode_image(case.pixels[views], normalize=True)
        return case.scale * f @ encode(model, case.names, context).T

    entropy(logits(case.kept).softmax(1).mean(0)).backward()
    torch.optim.SGD([*model.parameters(), context], 0.01).step()
    case.check(logits([0])[0].detach())


def test_kgcoop_loss():
    trainer = toy_trainer("KgCoOp")
    anchors = encode(trainer.clip.model, trainer.dataset.classnames)
    logits, labels = torch.zeros(3, 10), torch.tensor([0, 1, 2])
    half_reversed = anchors * torch.tensor([1, -1] * 5)[:, None]  # The mean cosine is 0.
    assert float(trainer.loss(logits, labels, anchors[None])) == pytest.approx(
        math.log(10), abs=1e-5
    )
    assert float(trainer.loss(logits, labels, half_reversed[None])) == pytest.approx(
        math.log(10) + 8
    )


def test_kgcoops_batch_is_its_authors():
    for config_file in ("", "vit_b16"):
        cfg = build_config(Job("KgCoOp", "dtd", config_file))
        assert cfg.DATALOADER.TRAIN_X.BATCH_SIZE == 128


@pytest.mark.parametrize("name", ["CoOp", "KgCoOp", "CoCoOp"])
def test_training_is_plain_sgd_on_the_methods_loss(name, backbone):
    trainer = toy_trainer(
        name,
        *(f"TRAINER.{name.upper()}.CTX_INIT", "a photo of a", "DATASET.NUM_SHOTS", 1),
        *("OPTIM.MAX_EPOCH", 3, "DATALOADER.TRAIN_X.BATCH_SIZE", 10),
        backbone=backbone,
    )
    model, names = trainer.clip.model, trainer.dataset.classnames
    learned = {
        key: value.detach().clone().requires_grad_()
        for key, value in trainer.prompt_learner.named_parameters()
    }

    def layer(number, x):
        return F.linear(x, *(learned[f"meta_net.linear{number}.{k}"] for k in ("weight", "bias")))

    def loss(f, labels):
        if name == "CoCoOp":
            shifts = layer(2, layer(1, f).relu())
            t = torch.stack([encode(model, names, learned["ctx"] + shift) for shift in shifts])
        else:
            t = encode(model, names, learned["ctx"])
        logits = trainer.clip.logit_scale * (f[:, None] * t).sum(-1)
        drift = 1 - F.cosine_similarity(t, encode(model, names)).mean() if name == "KgCoOp" else 0
        return F.cross_entropy(logits, labels) + 8 * drift

    optimizer = torch.optim.SGD(learned.values(), 1, momentum=0.9, weight_decay=5e-4)
    for trainer.train_loader_x.epoch, lr in enumerate([1e-5, 0.002, 0.0015]):
        (batch,) = trainer.train_loader_x
        optimizer.param_groups[0]["lr"] = lr
        optimizer.zero_grad()
        loss(model.encode_image(batch["img"], normalize=True), batch["label"]).backward()
        optimizer.step()
    trainer.fit()
    assert_close(dict(trainer.prompt_learner.named_parameters()), learned)


def test_cocoop_in_a_batch_equals_one_image_at_a_time(cocoop_run):
    trainer = toy_trainer("CoCoOp", model_dir=str(cocoop_run))
    learner, model = trainer.prompt_learner, trainer.clip.model
    features = F.normalize(torch.randn(5, 64, generator=torch.Generator().manual_seed(0)))
    each = [
        encode(model, learner.classnames, learner.ctx + learner.meta_net(f)) @ f for f in features
    ]
    assert_close(
        learner.logits(features), trainer.clip.logit_scale * torch.stack(each), atol=1e-4, rtol=0
    )


def test_ensembles(coop_run, cocoop_run):
    members = [
        toy_trainer("CoOp", "TRAINER.COOP.N_CTX", 4, model_dir=str(coop_run)),
        toy_trainer("CoCoOp", model_dir=str(cocoop_run)),
        toy_trainer("ZeroshotCLIP", "TRAINER.ZEROSHOTCLIP.TEMPLATES", "openai7"),
    ]
    items = members[0].dataset.test[::40]
    each = torch.stack([logits_of(member, items) for member in members])
    chosen = (
        "TRAINER.ENSEMBLE.MODELS",
        f"[{coop_run}, {cocoop_run}]",
        "TRAINER.ENSEMBLE.TEMPLATES",
        "openai7",
    )
    assert_close(logits_of(toy_trainer("Ensemble", *chosen), items), each.mean(0))
    of_probabilities = toy_trainer("Ensemble", *chosen, "TRAINER.ENSEMBLE.AVERAGE", "probabilities")
    assert_close(logits_of(of_probabilities, items).softmax(1), each.softmax(2).mean(0))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("strength", [0.5, 10])
def test_linear_probe_equals_newtons_method_and_carries_to_a_subset(tmp_path, strength):
    probe = toy_trainer("LinearProbe", "TRAINER.LINEARPROBE.C", strength, folder=tmp_path / "all")
    probe.train()

    def features(items):
        pixels = torch.stack([probe.prepare(probe.dataset.read(item)) for item in items])
        return probe.clip.encode_images(probe.clip.normalize(pixels)).numpy()

    train, items = probe.dataset.train_x, probe.dataset.test[::20]
    theirs = LogisticRegression(C=strength, solver="newton-cg", tol=1e-14, max_iter=1000)
    theirs.fit(features(train).astype(float), [datum.label for datum in train])
    ours = logits_of(probe, items)
    assert ours.softmax(1).numpy() == pytest.approx(theirs.predict_proba(features(items)), abs=1e-4)
    subset = toy_trainer(
        "LinearProbe", "DATASET.SUBSAMPLE_CLASSES", "new", model_dir=str(tmp_path / "all")
    )
    assert_close(logits_of(subset, items), ours[:, 5:])


@pytest.mark.slow
def test_the_chosen_c_is_recorded(tmp_path):
    chosen = run_toy("LinearProbe", tmp_path / "searched")["options"]["C"]
    run_toy("LinearProbe", tmp_path / "given", "TRAINER.LINEARPROBE.C", chosen)
    assert torch.equal(confidences(tmp_path / "searched"), confidences(tmp_path / "given"))
    loaded = {"model_dir": str(tmp_path / "searched"), "eval_only": True}
    assert run_toy("LinearProbe", tmp_path / "again", **loaded)["options"]["C"] == chosen


def test_the_search_for_c_closes_in_on_the_peak():
    assert best_exponent(lambda exponent: -abs(exponent - 2.6)) == pytest.approx(2.6, abs=0.02)


def test_fp16_loss_scaling_keeps_the_gradient():
    gradients = []
    for name in ("fp32", "fp16"):
        tpt = toy_trainer("TPT")
        tpt.clip = copy.copy(tpt.clip)
        tpt.clip.precision = Precision("cpu", name)
        tpt.build_model()
        features = torch.randn(1, 12, 64, generator=torch.Generator().manual_seed(0))
        episode = tpt.reset(Views(features))
        episode.step(tpt.loss(episode, torch.arange(3)[None]))
        gradients.append(episode.context.grad)
    assert 0 < (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()


@pytest.mark.parametrize(
    ("name", "by_family"),
    [
        ("TPT", [{"AUGMIX": False, "LR": 0.005}] * 2 + [{"AUGMIX": True, "LR": 0.005}]),
        (
            "CTPT",
            [
                {"AUGMIX": False, "WEIGHT": 50},
                {"AUGMIX": True, "WEIGHT": 20},
                {"AUGMIX": True, "WEIGHT": 50},
            ],
        ),
        ("TPS", [{"AUGMIX": False, "LR": 0.005}] * 2 + [{"AUGMIX": True, "LR": 0.001}]),
        ("ZERO", [{"AUGMIX": False}] * 3),
        ("MTA", [{"AUGMIX": False}] * 3),
    ],
)
def test_defaults_follow_the_dataset_as_in_the_papers(monkeypatch, name, by_family):
    for family, expected in zip(("imagenet", "imagenet_shift", "other"), by_family, strict=True):
        monkeypatch.setattr("cliptune.datasets.toy.Toy.family", family)
        assert expected.items() <= vars(toy_trainer(name).options).items()


@pytest.mark.parametrize(
    ("dataset", "shots", "epochs"),
    [
        ("dtd", 1, 50),
        ("dtd", 2, 100),
        ("dtd", 4, 100),
        ("dtd", 8, 200),
        ("dtd", 16, 200),
        ("imagenet", 16, 50),
    ],
)
def test_coops_epochs_follow_the_shots(dataset, shots, epochs):
    cfg = build_config(Job("CoOp", dataset, overrides=("DATASET.NUM_SHOTS", shots)))
    assert cfg.OPTIM.MAX_EPOCH == epochs
