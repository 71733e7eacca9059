import copy
import html
import pickle
import re

import pytest

import ullage
from helpers import DEMO, MIB, explain
from pages import MESSAGE, NAMES, make_page, saved, steady, with_names


def test_it_has_the_commands_text_json_and_page(tmp_path):
    found = ullage.explain(DEMO)
    page, text = make_page(tmp_path, DEMO)
    assert isinstance(found, ullage.Explanation) and found.cause == "fragmentation"
    assert f"{found}\n" == text and found.headline in repr(found)
    assert found.to_html() == page.read_text("utf-8")
    fields = explain(DEMO)
    assert found.to_dict() == fields
    assert all(getattr(found, key) == found[key] == value for key, value in fields.items())
    assert "moment" in found and "messages" not in found and not hasattr(found, "messages")
    assert pickle.loads(pickle.dumps(found)).to_dict() == copy.copy(found).to_dict() == fields


def test_a_snapshot_in_memory_is_explained_as_its_file_is(tmp_path):
    job = with_names(NAMES)
    expected = ullage.explain(str(saved(tmp_path / "job.pickle", job))).to_dict()
    assert ullage.explain(job).to_dict() == expected | {"file": "snapshot"}
    assert ullage.explain(pickle.dumps(job)).to_dict() == expected | {"file": "input"}
    assert ullage.explain(job["segments"]).moment["kind"] == "dump"


@pytest.mark.parametrize(
    "source", [MESSAGE, RuntimeError(MESSAGE), f"step 1\n{MESSAGE}\n" + "x" * 9000]
)
def test_a_message_is_told_from_a_path(source):
    (message,) = ullage.explain(source).messages
    assert message["requested"] == 2048 * MIB


def test_an_exception_is_read_with_its_type_and_traceback():
    error = MemoryError("Unable to allocate 8.00 GiB for an array")
    with pytest.raises(MemoryError):
        raise error
    found = ullage.explain(error)
    assert (found.messages[0]["requested"], found.findings[0]["file"]) == (8 << 30, __file__)


def test_several_sources_are_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs = [steady(), steady(), steady(16 * MIB)]
    names = ["-", "--json", "out of memory.pickle"]
    paths = [saved(tmp_path / name, job) for name, job in zip(names, jobs, strict=True)]
    ways = [[jobs], jobs, [iter(paths)], names, [names[0], *jobs[1:]]]
    for arguments in ways:
        peaks = [rank["peak_requested_bytes"] for rank in ullage.explain(*arguments).ranks]
        assert sorted(peaks) == [4 * MIB, 4 * MIB, 16 * MIB]


def test_options_are_passed_on():
    found = ullage.explain(steady(), capacity="1GiB", budget=10 * MIB, device=0)
    assert (found.capacity_bytes, found.budget_bytes, found.over_budget) == (
        1 << 30,
        10 * MIB,
        True,
    )


@pytest.mark.parametrize(
    ("source", "options", "error", "words"),
    [
        ("absent.pickle", {}, FileNotFoundError, "absent.pickle"),
        ([], {}, ValueError, "nothing to explain"),
        (7, {}, TypeError, "not int"),
        ({"weights": 1}, {}, ValueError, "^snapshot "),
        (DEMO, {"capacity": "plenty"}, ValueError, "capacity.*plenty"),
        (DEMO, {"device": 3}, ValueError, "device 3"),
    ],
)
def test_bad_input_is_refused(source, options, error, words):
    with pytest.raises(error, match=words):
        ullage.explain(source, **options)


def test_a_notebook_gets_the_page_inside_one_frame():
    found = ullage.explain(with_names(NAMES))
    frame = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"[^<>]*></iframe>', found._repr_html_())
    assert html.unescape(frame[1]) == found.to_html()
