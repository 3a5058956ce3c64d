from cliptune.engine import TRAINER_REGISTRY

PLUGIN = """
from cliptune.engine import TRAINER_REGISTRY
from cliptune.trainers.zeroshot_clip import ZeroshotCLIP

@TRAINER_REGISTRY.register()
class {name}(ZeroshotCLIP):
    "Says hello."
"""


def test_a_file_or_an_entry_point_is_found_and_a_broken_one_is_named(
    plugin_folders, monkeypatch, cli
):
    (plugin_folders / "trainers/dropped.py").write_text(PLUGIN.format(name="Dropped"))
    (plugin_folders / "trainers/a_broken.py").write_text("import no_such_package")
    (plugin_folders / "trainers/clash.py").write_text(PLUGIN.format(name="TPT"))
    site = plugin_folders / "site"
    (site / "theirs-1.dist-info").mkdir(parents=True)
    (site / "theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    (site / "theirs-1.dist-info/entry_points.txt").write_text(
        "[cliptune.plugins]\na = their_method\n"
    )
    (site / "their_method.py").write_text(PLUGIN.format(name="Installed"))
    monkeypatch.syspath_prepend(site)

    done = cli("list", "trainers")
    assert done.out.count("Says hello.") == 2 and "Dropped" in done.out and "Installed" in done.out
    assert "a_broken is broken" in done.err and "no_such_package" in done.err
    assert "already has the trainer TPT" in done.err
    assert TRAINER_REGISTRY.get("TPT").__module__ == "cliptune.trainers.tpt"
    assert "a_broken" in cli("train", "--trainer", "Missing").err
