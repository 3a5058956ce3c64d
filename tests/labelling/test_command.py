"""`cliptune label` as a process: started twice, stopped, and killed."""

import contextlib
import os
import random
import re
import shutil
import signal
import socket
import threading

import pytest
import requests

from cliptune.data.labels.journal import JOURNAL_FILE
from pages import CLASSES, change, classes_on_disk, copy_pictures, truth, wait_for


@pytest.mark.slow
def test_no_label_that_was_answered_as_saved_is_lost_in_twenty_kills(serve, tmp_path):
    rng, saved, in_doubt = random.Random(0), {}, {}
    for _ in range(20):
        server = serve("--classes", *CLASSES)
        wait_for(lambda server=server: server.state()["ready"] == 60)
        found = server.http.get(f"{server.address}pictures?like=0&all=yes").json()
        answers = server.state()["answers"]
        cards = [card | {"answer": answers.get(str(card["id"]))} for card in found["cards"]]
        for card in cards:  # The one request that was cut off may have been written, or not.
            assert (card["answer"] or [None])[0] in (
                saved.get(card["name"]),
                in_doubt.get(card["name"]),
            )
        saved = classes_on_disk(tmp_path / "mine")
        threading.Timer(
            rng.uniform(0.05, 0.25), os.kill, [server.process.pid, signal.SIGKILL]
        ).start()
        with contextlib.suppress(requests.RequestException):
            while True:
                card, name = rng.choice(cards), rng.choice(CLASSES)
                in_doubt = {card["name"]: name}
                body = [change(card, [name], card["answer"])]
                assert server.http.post(f"{server.address}labels", json=body).json()["revision"]
                card["answer"], saved[card["name"]] = [name], name
        server.process.join()
        assert classes_on_disk(tmp_path / "mine") in (saved, saved | in_doubt)
    assert len(saved) >= 12


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_saves_all_labels_and_the_same_command_goes_on_with_new_pictures(
    serve, cli, photos, sketches, tmp_path, stop
):
    for picture in photos.iterdir():
        picture.unlink()
    copy_pictures(sketches, photos, each=10)
    before = {one: one.read_bytes() for one in photos.iterdir()}
    server = serve("--classes", *CLASSES)
    cards = wait_for(lambda: server.state()["queue"])
    body = [change(card, [truth(card["name"])]) for card in cards]
    server.http.post(f"{server.address}labels", json=body)
    os.kill(server.process.pid, stop)
    server.process.join()
    assert server.process.exitcode == 0 and "Labelled pictures: 12." in server.printed
    assert before == {one: one.read_bytes() for one in photos.iterdir()}
    assert (tmp_path / "mine/results.json").read_text().count('"picked": true') == 12
    if stop == signal.SIGINT:  # Once is enough, as tracing takes seconds.
        assert cli("export", tmp_path / "mine", "--output", tmp_path / "mine.onnx").code == 0

    copy_pictures(sketches, photos, first=10)
    server = serve()
    state = wait_for(lambda: (state := server.state())["queue"] and state)
    assert (state["total"], state["labelled"]) == (60, 12)
    assert {card["name"] for card in cards}.isdisjoint(card["name"] for card in state["queue"])


@pytest.mark.slow
def test_a_taken_output_or_port_is_refused_and_it_listens_on_loopback(serve, cli, photos, tmp_path):
    port = re.match(r"http://127\.0\.0\.1:(\d+)/[\w-]{32}/$", serve().address)[1]
    command = ("label", photos, "--backbone", "toy", "--no-browser", "--output")
    assert "Another `cliptune label`" in cli(*command, tmp_path / "mine").err
    assert f"Cannot use port {port}" in cli(*command, tmp_path / "other", "--port", port).err
    cli("fit", photos, "--classes", *CLASSES, "--backbone", "toy", "--output", tmp_path / "fit")
    assert "has a classifier.pt already" in cli(*command, tmp_path / "fit").err
    shutil.copy(tmp_path / "mine" / JOURNAL_FILE, tmp_path / "fit")  # As if it was labelled first.
    assert "which labelling would replace" in cli(*command, tmp_path / "fit").err


@pytest.mark.slow
def test_a_proxy_or_a_container_reaches_it_only_with_the_token(serve):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = serve("--port", port, "--public-url", "https://hub.example/me/proxy/8000/")
    token = re.fullmatch(r"https://hub\.example/me/proxy/8000/([\w-]{32})/", server.address)[1]

    def status(path, origin="https://hub.example", at="127.0.0.1"):
        headers = {"Host": "hub.example", "Origin": origin}
        return server.http.get(f"http://{at}:{port}/{path}/state", headers=headers).status_code

    assert status(token) == status(f"me/proxy/8000/{token}") == 200
    assert (
        status("me/proxy/8000") == status("x" * 32) == status(token, "https://else.example") == 403
    )
    server.kill()

    server = serve("--port", port, "--host", "127.0.0.2")  # Still loopback, but not the default.
    token = re.fullmatch(rf"http://127\.0\.0\.2:{port}/([\w-]{{32}})/", server.address)[1]
    assert status(token, "http://hub.example", "127.0.0.2") == 200
    assert status("x" * 32, None, "127.0.0.2") == status(token, at="127.0.0.2") == 403
