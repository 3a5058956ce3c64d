"""The page in Chromium, and in Firefox too if $CLIPTUNE_FIREFOX is its path.

Playwright 1.58 drives Firefox 153 ESR, and 1.66 does not.
"""

import os
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from pages import CLASSES, change, classes_on_disk, rows_of, truth, wait_for

CHROMIUM = os.environ.get("CLIPTUNE_CHROMIUM") or shutil.which("chromium")
FIREFOX = os.environ.get("CLIPTUNE_FIREFOX")
pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="no chromium on the PATH"), pytest.mark.slow]
expect.set_options(timeout=20_000)

CURRENT = "figure.current"
IS_LOADED = "document.querySelector('figure.current img')?.naturalWidth > 0"
WHOLLY_IN_SIGHT = """tiles => tiles.filter((tile) => {
  const own = tile.getBoundingClientRect();
  const frame = tile.closest("#pictures").getBoundingClientRect();
  return own.top >= frame.top - 2 && own.bottom <= frame.bottom + 2;
}).map((tile) => tile.title)"""


@pytest.fixture(scope="module", params=["chromium", *["firefox"] * bool(FIREFOX)])
def browser(request):
    with sync_playwright() as playwright:
        if request.param == "firefox":
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
        else:
            yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--no-proxy-server"])


@pytest.fixture
def visit(browser):
    """Opens a tab. No script may fail, and nothing may be asked of another address."""
    context, errors = browser.new_context(viewport={"width": 1366, "height": 650}), []

    def opened(server, place=""):
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("request", lambda r: r.url.startswith(server.address) or errors.append(r.url))
        tab.goto(server.address + place)
        tab.locator(CURRENT).wait_for()
        return tab

    yield opened
    context.close()
    assert errors == []


@pytest.fixture
def mine(tmp_path):
    return tmp_path / "mine"


def shown(tab):
    wait_for(lambda: tab.evaluate(IS_LOADED))
    return tab.locator(CURRENT).get_attribute("title")


def titles(tab, selector="figure"):
    return tab.locator(selector).evaluate_all("tiles => tiles.map((tile) => tile.title)")


def says(tab, text):
    expect(tab.get_by_role("status")).to_have_text(text)


def press(tab, key, saying):
    """A key that answers the picture. Returns the picture's name, once that is saved."""
    name = shown(tab)
    tab.keyboard.press(key)
    says(tab, f"Saved {name} as {saying}.")
    return name


def label_truly(tab):
    answer = truth(shown(tab))
    return press(tab, str(CLASSES.index(answer) + 1), answer), answer


def double_click(button):
    """Slowly, so that the next picture is there. Firefox's driver would make two clicks of that."""
    button.dblclick(delay=250 * (button.page.context.browser.browser_type.name == "chromium"))


def rename(tab, old, new):
    tab.get_by_label(f"Rename, merge or remove {old}", exact=True).click()
    tab.keyboard.type(new)
    tab.keyboard.press("Enter")


def test_label_undo_rename_search_reload_finish_and_predict(serve, visit, cli, photos, mine):
    tab = visit(server := serve("--classes", *CLASSES))
    given = dict(label_truly(tab) for _ in range(8))
    mistaken = press(tab, "n", "none of these")
    expect(tab.locator("#tally")).to_contain_text("8 of 60 pictures labelled, 1 of no class.")
    tab.reload()
    shown(tab)
    tab.keyboard.press("u")
    says(tab, f"Undid the answer for {mistaken}.")
    assert press(tab, "s", "skipped") == mistaken and classes_on_disk(mine) == given

    name = shown(tab)
    double_click(tab.locator("#classes .choice", has_text=truth(name)))
    says(tab, f"Saved {name} as {truth(name)}.")
    expect(tab.locator("#accept")).to_be_enabled()
    guess = tab.locator("figcaption b").inner_text().removesuffix("?")
    given |= {name: truth(name), press(tab, "Enter", guess): guess}  # Not that button again.
    assert classes_on_disk(mine) == given

    tab.keyboard.press("b")
    rename(tab, "star", "<b>sun</b>")
    expect(tab.locator("#classes .choice span").last).to_have_text("<b>sun</b>")
    expect(tab.locator("#pictures h2 span").first).to_have_text("circle")
    given = {name: answer.replace("star", "<b>sun</b>") for name, answer in given.items()}

    tab.keyboard.type("wa photo of a cross.")
    tab.keyboard.press("Enter")
    tab.reload()
    expect(tab.get_by_label("Search by words")).to_have_value("a photo of a cross.")
    assert truth(found := shown(tab)) == "cross"
    tab.keyboard.type("/kros")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("dialog")).to_contain_text("Did you mean cross?")
    given[press(tab, "Enter", "cross")] = "cross"
    assert [row["reason"] for row in rows_of(mine) if row["path"].endswith(found)] == ["chosen"]
    tab.go_back()
    expect(tab.locator("#pictures h2 span").first).to_have_text("circle")

    tab.keyboard.press("f")
    tab.keyboard.press("Enter")
    expect(tab.locator("#ending")).to_contain_text(f"Report{mine / 'report.html'}")
    server.process.join()
    expect(tab.get_by_role("heading", level=1)).to_have_text("Your classifier is ready")
    assert server.process.exitcode == 0 and not tab.locator("#alerts p").count()
    assert classes_on_disk(mine) == given and (mine / "report.html").exists()
    command = tab.locator("code", has_text="predict").inner_text().split()[1:-2]
    done = cli(*(photos if one == "NEW_FOLDER" else one for one in command), "--format", "csv")
    rows = [line.replace("<b>sun</b>", "star").split(",") for line in done.out.splitlines()[1:]]
    assert sum(truth(path) == answer for path, rank, answer, _ in rows if rank == "1") >= 48


def test_bulk_labels_go_only_to_what_is_selected_or_in_sight(serve, visit, mine):
    server = serve("--classes", *CLASSES)
    wait_for(lambda: server.state()["has_guesses"])
    tab = visit(server, "#view=grid")
    tab.keyboard.type("+++")
    expect(tab.locator("#accept-all")).to_contain_text("Accept 8 in sight")
    tiles, names = tab.locator("figure"), titles(tab)
    tiles.nth(1).hover()
    tab.mouse.down()
    tiles.nth(6).hover()
    tab.mouse.up()
    tiles.nth(7).click()
    dragged = [names[at] for at in (1, 2, 5, 6, 7)]
    assert titles(tab, "[aria-selected=true]") == dragged
    tab.keyboard.press("3")
    says(tab, "Saved 5 pictures as star.")
    assert classes_on_disk(mine) == (given := dict.fromkeys(dragged, "star"))

    guesses = [text.removesuffix("?") for text in tab.locator("figcaption b").all_inner_texts()]
    double_click(tab.locator("#accept-all"))
    says(tab, re.compile("Saved 3 pictures"))
    expect(tab.locator("#accept-all")).to_contain_text("Accept 8 in sight")
    assert classes_on_disk(mine) == dict(zip(names, guesses, strict=True))
    tab.keyboard.press("e")
    tab.keyboard.press("1")  # Not while the picture is enlarged.
    tab.keyboard.press("Escape")
    expect(tab.get_by_role("dialog")).to_have_count(0)
    tab.keyboard.press("Control+Shift+z")  # Redo, elsewhere.
    tab.keyboard.down("Control")
    for _ in range(3):  # Held down.
        tab.keyboard.down("z")
    tab.keyboard.up("Control")
    says(tab, "Undid the answer for 3 pictures.")
    assert titles(tab) == names and classes_on_disk(mine) == given

    tab.keyboard.type("b---")
    expect(tiles).to_have_count(55)
    names, in_sight = titles(tab), tiles.evaluate_all(WHOLLY_IN_SIGHT)
    expect(tab.locator("#accept-all")).to_contain_text(f"Accept {len(in_sight)} in sight")
    tab.keyboard.press("a")
    says(tab, re.compile(f"Saved {len(in_sight)} pictures"))
    assert len(in_sight) < 55 and {*classes_on_disk(mine)} == {*given, *in_sight}
    tiles.nth(50).click()
    tiles.nth(52).click(modifiers=["Shift"])
    for key in ("Shift+ArrowRight", "ArrowRight", "Space"):
        tab.keyboard.press(key)
    tab.keyboard.press("1")
    says(tab, "Saved 5 pictures as circle.")
    assert titles(tab) == names and {classes_on_disk(mine)[one] for one in names[50:]} == {"circle"}

    rename(tab, "circle", "star")
    tab.get_by_role("button", name="Merge", exact=True).click()
    expect(tab.locator("#classes .choice kbd")).to_have_text(["2", "3"])
    rename(tab, "cross", "star")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("dialog")).to_contain_text("takes two classes")


def test_a_server_that_is_suspended_or_killed_a_second_tab_and_a_removed_picture(
    serve, visit, photos, mine
):
    tab = visit(server := serve("--classes", *CLASSES))
    first, alerts = shown(tab), tab.get_by_role("alert")
    stale = (mine / "labels.csv").read_bytes()
    os.kill(server.process.pid, signal.SIGSTOP)
    tab.keyboard.press("1")
    expect(alerts).to_contain_text(f"1 answer is not saved, as cliptune does not answer: {first}")
    tab.keyboard.press("2")  # No more are taken.
    assert not tab.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")
    os.kill(server.process.pid, signal.SIGCONT)
    says(tab, f"Saved {first} as circle.")
    expect(alerts).to_be_empty()
    assert classes_on_disk(mine) == {first: "circle"}

    second, card = shown(tab), server.state()["queue"][0]
    server.http.post(f"{server.address}labels", json=[change(card, ["star"])])
    expect(tab.locator("figure.saved")).to_have_attribute("title", second)  # It does not move on.
    tab.keyboard.press("Enter")

    (mine / "labels.csv").write_bytes(stale)  # From a spreadsheet that was open all the while.
    wait_for(lambda: len(classes_on_disk(mine)) == 2)
    (photos / (gone := shown(tab))).unlink()
    tab.keyboard.press("1")
    expect(alerts).to_contain_text(f"replaced or removed: {gone}")
    expect(alerts).to_contain_text("That was not saved")

    last = shown(tab)
    server.kill()
    expect(alerts).to_contain_text("All your answers so far are saved")
    tab.keyboard.press("1")
    assert shown(tab) == last and classes_on_disk(mine) == {first: "circle", second: "star"}
    tab.keyboard.press("r")
    expect(tab.locator("#empty")).to_contain_text("does not answer")


def test_several_labels_of_many_classes_on_a_narrow_page(serve, visit, mine):
    tab = visit(serve("--multi-label"))
    tab.set_viewport_size({"width": 380, "height": 650})
    names = ["round", "sea_horse", "sea_star", *(f"kind {letter}" for letter in "abcdefgh")]
    tab.get_by_label("What are your classes?").fill("\n".join(names))
    tab.get_by_role("button", name="Add these classes").click()
    expect(tab.locator("#classes .choice")).to_have_count(11)
    expect(tab.locator("#accept")).to_be_enabled()
    expect(tab.locator("#classes .choice kbd")).to_have_text([*"12345", *[""] * 6])

    likeliest = tab.locator("#classes .choice span").first.inner_text()
    name = press(tab, "1", likeliest)  # Whatever was guessed with it.
    assert classes_on_disk(mine) == {name: likeliest}
    press(tab, "1", "none of these")
    for typed, keys in (("sea horse", ["Enter"]), ("sea", ["ArrowDown", "Enter"])):
        tab.keyboard.type(f"/{typed}")
        for key in keys:
            tab.keyboard.press(key)
    says(tab, f"Saved {name} as sea_horse, sea_star.")
    assert classes_on_disk(mine) == {name: "sea_horse|sea_star"}
    assert tab.evaluate("document.documentElement.scrollWidth") <= 380


def test_review_follows_a_refit_and_only_review_confirms(serve, visit, photos, mine):
    server = serve("--classes", *CLASSES)
    (tab := visit(server)).keyboard.press("r")
    expect(tab.locator("#empty")).to_contain_text("Labels can be checked once")
    labels = {picture.name: truth(picture.name) for picture in sorted(photos.iterdir())[::2]}
    labels[wrong := next(iter(labels))] = "star"
    rows = [f"{photos / name},{label}" for name, label in labels.items()]
    (mine / "labels.csv").write_text("\n".join(["path,class", *rows, ""]))
    expect(card := tab.locator(f"figure[title='{wrong}']")).to_contain_text("staror circle?")

    def statuses():
        return {row.get("status", "") for row in rows_of(mine)}

    tab.evaluate("location.hash = 'view=browse&by=label&class=star'")
    expect(tab.locator("figure")).to_have_count(11)
    card.click()
    tab.keyboard.press("Enter")
    tab.keyboard.press("r")
    expect(card).to_contain_text("staror circle?")
    assert statuses() == {""}
    card.click()
    tab.keyboard.press("Enter")
    says(tab, f"Saved {wrong} as star.")
    expect(card).to_have_class(re.compile("saved"))
    assert classes_on_disk(mine) == labels and statuses() == {"", "confirmed"}


def test_a_key_shows_the_heat_map_and_hides_it(serve, visit):
    tab = visit(serve("--classes", *CLASSES))
    expect(tab.get_by_role("button", name="Heat map")).to_be_enabled()
    guess = tab.locator(f"{CURRENT} b").inner_text().removesuffix("?")
    tab.keyboard.press("h")
    expect(tab.locator("dialog p")).to_have_text(f"The heat shows the evidence for {guess}.")
    tab.keyboard.press("h")
    expect(tab.locator("dialog")).to_have_count(0)
