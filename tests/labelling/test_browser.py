"""The page in Chromium. With $CLIPTUNE_SCREENSHOTS, a folder, it leaves pictures of itself."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from pages import CLASSES, classes_on_disk, rows_of, truth, wait_for

CHROMIUM = os.environ.get("CLIPTUNE_CHROMIUM") or shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on the PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--no-proxy-server"])


@pytest.fixture
def visit(browser):
    """Opens a tab. No script may fail, and nothing may be asked of another address."""
    context, errors = browser.new_context(), []

    def opened(server):
        tab = context.new_page()
        tab.on("pageerror", errors.append)
        tab.on("request", lambda r: r.url.startswith(server.address) or errors.append(r.url))
        tab.goto(server.address)
        expect(tab.locator("figure")).to_have_count(1)
        return tab

    yield opened
    context.close()
    assert errors == []


def shown(tab):
    return tab.locator("figure.current").get_attribute("title")


def press(tab, key, saying):
    """A key that answers the picture. Returns the picture's name, once that is saved."""
    name = shown(tab)
    tab.keyboard.press(key)
    expect(tab.locator("#taken")).to_have_text(f"Saved {name} as {saying}.")
    return name


def label_truly(tab):
    answer = truth(shown(tab))
    return press(tab, str(CLASSES.index(answer) + 1), answer), answer


def screenshot(tab, name):
    if folder := os.environ.get("CLIPTUNE_SCREENSHOTS"):
        tab.screenshot(path=Path(folder, f"{name}.png"))


def test_label_undo_rename_search_kill_continue_and_predict(serve, visit, cli, photos, tmp_path):
    tab, mine = visit(server := serve("--classes", *CLASSES)), tmp_path / "mine"
    given = dict(label_truly(tab) for _ in range(8))
    assert classes_on_disk(mine) == given

    mistaken = press(tab, "n", "none of these")
    tab.keyboard.press("u")
    expect(tab.locator("#taken")).to_have_text("Undid 1 answer.")
    assert shown(tab) == mistaken and rows_of(mine)[-1]["status"] == ""
    assert press(tab, "s", "skipped") == mistaken
    expect(tab.locator("#accept")).to_be_enabled()
    guess = tab.locator("figcaption b").inner_text().removesuffix("?")
    given[press(tab, "Enter", guess)] = guess
    screenshot(tab, "label")

    tab.get_by_label("Rename, merge or remove star").click()
    tab.keyboard.type("<b>sun</b>\n")
    expect(tab.locator("#classes .choice span").last).to_have_text("<b>sun</b>")
    given = {name: answer.replace("star", "<b>sun</b>") for name, answer in given.items()}
    assert classes_on_disk(mine) == given

    tab.keyboard.press("b")
    tab.get_by_label("Search by words").fill("a photo of a cross.")
    tab.keyboard.press("Enter")
    expect(tab.locator("#caption")).to_have_text("The most alike come first.")
    expect(tab.locator("figure")).to_have_count(12)
    tab.keyboard.press("ArrowRight")
    assert truth(shown(tab)) == "cross"
    tab.keyboard.type("/ros")
    given[press(tab, "Enter", "cross")] = "cross"
    screenshot(tab, "search")

    server.kill()
    tab.keyboard.press("1")
    expect(tab.get_by_role("alert")).to_contain_text("does not answer")
    tab.close()
    assert classes_on_disk(mine) == given

    tab = visit(server := serve("--classes", *CLASSES))
    expect(tab.locator("#classes .choice span")).to_have_text(["circle", "cross", "<b>sun</b>"])
    expect(tab.locator("#saved")).to_have_text(
        f"{len(given)} pictures labelled. The classifier is saved in the folder mine."
    )
    assert shown(tab) not in given
    done = cli("predict", photos, "--classifier", mine, "--top-k", 1, "--format", "csv")
    rows = [line.replace("<b>sun</b>", "star").split(",") for line in done.out.splitlines()[1:]]
    assert sum(truth(path) == answer for path, _, answer, _ in rows) >= 48


def test_the_grid_enlarging_merging_and_two_tabs(serve, visit, tmp_path):
    server, mine = serve("--classes", *CLASSES), tmp_path / "mine"
    wait_for(lambda: server.state()["guessed_revision"])
    tab, other = visit(server), visit(server)
    first = press(tab, "3", "star")
    assert shown(other) == first
    other.keyboard.press("1")
    expect(other.get_by_role("alert")).to_contain_text("answered elsewhere")
    assert classes_on_disk(mine) == {first: "star"} and shown(other) != first
    other.close()

    tab.keyboard.press("g")
    expect(tab.locator("figure")).to_have_count(11)
    press(tab, "2", "cross")
    captions = tab.locator("figcaption b").all_inner_texts()
    screenshot(tab, "grid")
    tab.keyboard.press("a")
    expect(tab.locator("#taken")).to_have_text("Saved 10 labels.")
    assert [*classes_on_disk(mine).values()][1:] == [text.rstrip("?") for text in captions]
    expect(tab.locator("#accept-all")).to_contain_text("Accept all 12")
    tab.keyboard.press("e")
    expect(tab.locator("#zoom")).to_be_visible()
    tab.keyboard.press("1")  # Not while the picture is enlarged.
    tab.keyboard.press("Escape")
    tab.keyboard.press("Control+Shift+z")  # Redo, elsewhere.
    tab.keyboard.down("Control")
    for _ in range(3):  # Held down.
        tab.keyboard.down("z")
    tab.keyboard.up("Control")
    expect(tab.locator("#taken")).to_have_text("Undid 10 answers.")

    tab.get_by_label("Rename, merge or remove star").click()
    tab.keyboard.type("cross\n")
    tab.get_by_role("button", name="Merge", exact=True).click()
    expect(tab.locator("#classes .choice")).to_have_count(2)
    assert [*classes_on_disk(mine).values()] == ["cross", "cross"]


def test_several_labels_with_classes_typed_on_a_narrow_dark_page(serve, visit, tmp_path):
    tab = visit(serve("--multi-label"))
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.emulate_media(color_scheme="dark")
    tab.keyboard.press("/")
    for count, name in enumerate(("round", "pointed"), start=1):
        tab.keyboard.type(f"{name}\n")
        expect(tab.locator("#classes .edit")).to_have_count(count)
    tab.keyboard.press("Escape")
    expect(tab.locator("#accept")).to_be_enabled()
    for key, button in zip("12", tab.locator("#classes .choice").all(), strict=True):
        if button.get_attribute("aria-pressed") == "false":
            tab.keyboard.press(key)
    name = press(tab, "Enter", "pointed, round")
    screenshot(tab, "narrow")
    assert classes_on_disk(tmp_path / "mine") == {name: "pointed|round"}
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390


def test_enter_keeps_a_label_that_is_under_review(serve, visit, photos, tmp_path):
    server, mine = serve("--classes", *CLASSES), tmp_path / "mine"
    labels = {picture.name: truth(picture.name) for picture in sorted(photos.iterdir())[::2]}
    labels[next(iter(labels))] = "star"
    rows = [f"{photos / name},{label}" for name, label in labels.items()]
    (mine / "labels.csv").write_text("\n".join(["path,class", *rows, ""]))
    wait_for(lambda: server.state()["doubted"])
    (tab := visit(server)).keyboard.press("r")
    expect(tab.locator("figure.current")).to_contain_text("or ")
    press(tab, "Enter", labels[shown(tab)])
    assert classes_on_disk(mine) == labels
