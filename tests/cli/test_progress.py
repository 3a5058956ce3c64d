import re
import time

from cliptune import progress


def test_in_a_pipe_bars_are_whole_lines_and_leave_no_blanks(capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LOG_LINES", 0.001)
    progress.show_messages()
    for _ in progress.progress_bar(range(2), desc="outer"):
        for _ in progress.progress_bar(range(2), desc="inner"):
            time.sleep(0.005)
    assert re.fullmatch(r"((outer|inner): [^\r\n\x1b]*\]\n){2,}", capsys.readouterr().err)
