from pathlib import Path

import pytest

from marked import outcomes

SOURCE = Path(__file__).with_name("user.py").read_text()
PASSES = [
    "test_unmarked_is_not_on_ullage",
    "test_peak[4]",
    "test_allowance[2]",
    "test_fixtures_and_cycles",
    "test_cache",
    "test_own_budget_and_attribute",
    "test_second_run_starts_afresh",
    "test_named_device[host]",
    "test_unseen_framework",
    "test_runs",
]
OTHERS = {
    "test_peak[5]": ("failure", "is 5.00 MiB, 1.00 MiB over its budget of 4.00 MiB"),
    "test_peak_lines": ("failure", "peak on host is 6.00 MiB"),
    "test_peak_in_a_thread": ("failure", "peak on host is 2.00 MiB"),
    "test_own_failure": ("failure", "AssertionError: mine"),
    "test_leak": ("failure", "leaks 2.00 MiB on host"),
    "test_allowance[3]": ("failure", "leaks 3.00 MiB on host"),
    "test_cannot_repeat": ("failure", "assert 2 == 1"),
    "test_skips_its_second_run": ("failure", "pass:\nSkipped: done before"),
    "test_skips_without_its_device": ("skipped", "no TPU"),
    "test_known_leak": ("skipped", ""),
    "test_skipped": ("skipped", "unconditional"),
    "test_inherited_leak": ("failure", "leaks 2.00 MiB"),
    "test_unittest_leak": ("failure", "leaks 1.00 MiB"),
    "test_unittest_failure": ("failure", "AssertionError: mine"),
    "test_new_device": ("failure", "peak on cuda:1 is 2.00 MiB"),
    "test_named_device[cuda:1]": ("failure", "leaks 1.00 MiB on cuda:1"),
    "test_bad[bare]": ("error", "checks nothing"),
    "test_bad[positional]": ("error", "only named arguments"),
    "test_bad[unknown]": ("error", "no argument 'peek'"),
    "test_bad[size]": ("error", "peak: 'much' is not a size"),
    "test_bad[truth]": ("error", "leak: 'False' is not a size"),
    "test_bad[device]": ("failure", "there is no device 'tpu'"),
    "test_late_marker": ("failure", "too late"),
    "test_last": ("error", "in the module's teardown"),
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return outcomes(tmp_path_factory.mktemp("user"), SOURCE, "-rP", standins=["cuda"])


def line_of(text):
    return "test_user.py:" + str(SOURCE[: SOURCE.index(text)].count("\n") + 1)


def test_just_these_pass(found):
    assert [name for name, outcome in found.items() if outcome == "passed"] == PASSES
    assert set(found) == {"", *PASSES, *OTHERS}


@pytest.mark.parametrize("name", OTHERS)
def test_the_rest_say_why_not(found, name):
    kind, words = OTHERS[name]
    assert found[name].startswith(kind) and words in found[name]


def test_a_failure_names_the_users_lines(found):
    _, second, first = found["test_peak_lines"].splitlines()
    assert second.strip() == f"4.00 MiB in 1 block: {line_of('# second')} in test_peak_lines"
    assert first.strip().startswith(f"2.00 MiB in 2 blocks: {line_of('# first')} in ")
    assert found["test_leak"].endswith(f"{line_of('np.ones')} in mib, from {line_of('# leak')}")


def test_a_second_run_that_fails_and_an_unseen_framework_are_explained(found):
    assert found["test_cannot_repeat"].startswith("failure: ullage: the test left 1.00 MiB on host")
    assert found[""].count("to tell a leak from a cache.") == 2  # Those that passed.
    assert "but that run did not pass" in found["test_cannot_repeat"]
    assert found[""].count("jax is imported, but the marker cannot see its memory") == 1


def test_ctrl_c_in_a_wider_fixtures_teardown_ends_the_session(tmp_path):
    source = """
        import pytest
        @pytest.fixture(scope="class")
        def slow():
            yield
            raise KeyboardInterrupt
        class TestFirst:
            @pytest.mark.ullage(leak=0)
            def test_first(self, slow): pass
        def test_next(): pass"""
    assert "test_next" not in outcomes(tmp_path, source, statuses=[2])


def test_without_a_marked_test_ullage_is_not_even_imported(tmp_path):
    source = """
        import sys, pytest
        def test_plain(): assert not {"ullage", "numpy"} & set(sys.modules)
        @pytest.mark.ullage(peak=0)
        def test_other(): pass"""
    assert outcomes(tmp_path, source, "-k", "plain")["test_plain"] == "passed"


def test_a_hook_that_cannot_be_installed_fails_the_marked_tests_alone(tmp_path):
    (tmp_path / "torch.py").write_text(
        "__version__ = '1.0'\nclass cuda: _lazy_call = id; is_initialized = bool"
    )
    source = """
        import pytest
        @pytest.mark.ullage(peak="1GiB")
        def test_marked(): import torch
        def test_plain(): import torch"""
    found = outcomes(tmp_path, source)
    assert "cannot see a framework's memory on host" in found["test_marked"]
    assert found["test_plain"] == "passed"
