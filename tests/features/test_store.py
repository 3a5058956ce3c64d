import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cliptune.backbone import Clip
from cliptune.features.store import BLOCK, FeatureStore
from runs import logits_of, toy_trainer

FEATURES = np.arange(240, dtype=np.float32).reshape(4, 60)


@pytest.fixture
def encoded(monkeypatch, tmp_path):
    """An empty cache, and a count of the images that go through the encoder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    counts, encode = [], Clip.encode_images
    monkeypatch.setattr(
        Clip, "encode_images", lambda s, x, *p: counts.append(len(x)) or encode(s, x, *p)
    )
    return counts


@pytest.mark.slow
def test_methods_share_views_and_anything_that_changes_them_misses(encoded, coop_run, cli):
    def run(trainer, *overrides, **flags):
        encoded.clear()
        method = toy_trainer(trainer, *overrides, **flags)
        return logits_of(method, method.dataset.test[:3]), sum(encoded)

    plain = ("TRAINER.TPT.AUGMIX", False)
    uncached, _ = run("TPT", *plain, "CACHE.ENABLED", False)
    assert run("TPT", *plain)[1] == 36
    cached, images = run("TPT", *plain)
    assert images == 0 and torch.equal(cached, uncached)
    assert run("TPT", *plain, model_dir=str(coop_run))[1] == 0
    assert run("ZERO", "TRAINER.ZERO.N_VIEWS", 8)[1] == 0
    assert run("ZERO", "TRAINER.ZERO.N_VIEWS", 13)[1] == 39
    assert run("TPT")[1] == 36
    assert run("TPT", *plain, seed=2)[1] == 36
    assert run("TPT", *plain, "TRAINER.TPT.PREC", "bf16")[1] == 36

    assert "12 features" in cli("cache").out
    assert cli("cache", "clear").code == 0 and run("TPT", *plain)[1] == 36


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-4], lambda b: b[:-1] + b"\1", lambda b: b[:4] + b"\2" + b[5:]],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, damage):
    cache = FeatureStore(1e6, tmp_path)
    cache.put("abc", FEATURES)
    ((_, _, path),) = cache.entries()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("abc") is None
    cache.put("abc", FEATURES)
    assert np.array_equal(cache.get("abc"), FEATURES)


def test_the_least_recently_used_go_first(tmp_path):
    cache = FeatureStore(3.5 * BLOCK, tmp_path)
    for key in ("aa", "bb", "cc"):
        cache.put(key, FEATURES)
    for _, _, path in cache.entries():
        os.utime(path, (0, {"aa": 1, "bb": 2, "cc": 3}[path.name]))
    cache.get("aa")
    cache.put("dd", FEATURES)
    assert {path.name for _, _, path in cache.entries()} == {"aa", "cc", "dd"}


def test_writers_readers_and_eviction_at_once(tmp_path):
    def churn(_):
        cache, hits = FeatureStore(4 * BLOCK, tmp_path), 0
        for number in list(range(6)) * 10:
            cache.put(f"k{number}", FEATURES + number)
            if (found := cache.get(f"k{number}")) is not None:
                assert np.array_equal(found, FEATURES + number)
                hits += 1
        return hits

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(churn, range(4))) > 0


def test_a_nearly_full_disk_only_stops_the_caching(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    cache = FeatureStore(1e6, tmp_path)
    cache.put("aa", FEATURES)
    cache.put("bb", FEATURES)
    assert not any(cache.entries()) and caplog.text.count("nearly full") == 1


def test_many_short_processes_keep_it_bounded_and_seldom_count_it(tmp_path, monkeypatch):
    counted, shrink = [], FeatureStore.shrink_to
    monkeypatch.setattr(FeatureStore, "shrink_to", lambda *x: counted.append(1) or shrink(*x))
    for number in range(300):
        (cache := FeatureStore(100 * BLOCK, tmp_path)).put(f"{number:03}", FEATURES)
        assert sum(size for _, size, _ in cache.entries()) <= 100 * BLOCK
    assert len(list(cache.entries())) >= 89 and len(counted) <= 21
