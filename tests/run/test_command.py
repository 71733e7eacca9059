"""What the command passes on, and what it refuses."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from helpers import BUILD, ullage
from recordings import command_for, files_in, run, summary

COUNTER = """
    import signal, sys, time
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGALRM, signal.SIGRTMIN:
        signal.signal(number, lambda number, _: print(number, flush=True))
    signal.signal(signal.SIGUSR2, lambda *_: sys.exit(7))
    print("ready", flush=True)
    while True:
        time.sleep(0.01)"""


def start(script, prefix=()):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(
        [*prefix, *command_for(script)], text=True, start_new_session=True, **pipes
    )


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("exit 0", 0),
        ("exit 1", 1),
        ("exit 255", 255),
        ("kill $$", -15),
        ("kill -SEGV $$", -11),
        ("kill -PIPE $$", -13),
        ("kill -9 $$", -9),
    ],
)
def test_the_status_is_the_commands(tmp_path, script, status):
    assert run(tmp_path, ["sh", "-c", f"ulimit -c 0; {script}"]).returncode == status
    assert files_in(tmp_path) == []


def test_input_and_output_are_the_commands_own(tmp_path):
    done = run(tmp_path, ["cat"], input="a\nb")
    assert done.stdout == "a\nb" and "keeps PYTHONPATH" in " ".join(done.stderr.split())
    descriptors = ["sh", "-c", "ls /proc/$$/fd"]
    assert run(tmp_path, descriptors).stdout == subprocess.check_output(descriptors, text=True)
    done = run(tmp_path, ["sh", "-c", "echo mine; kill $$"], "--json")
    assert done.stderr.startswith("mine\n") and '"signal": 15' in done.stdout


def test_the_status_stands_if_the_summary_cannot_be_written():
    with open("/dev/full", "w") as full:
        command = command_for(["sh", "-c", "exit 5"], "--json")
        assert subprocess.run(command, stdout=full, stderr=full).returncode == 5


@pytest.mark.parametrize("at_first", ["--default-signal=INT", "--ignore-signal=INT"])
def test_each_signal_arrives_once_whether_it_is_for_the_process_or_its_group(at_first):
    with start(COUNTER, ["env", at_first]) as process:
        assert process.stdout.readline() == "ready\n"
        for send in os.kill, os.killpg:
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN:
                send(process.pid, number)
                assert process.stdout.readline() == f"{number:d}\n"
                process.send_signal(signal.SIGALRM)
                assert process.stdout.readline() == f"{signal.SIGALRM:d}\n"
        process.send_signal(signal.SIGUSR2)
        assert (process.stdout.read(), process.wait()) == ("", 7)


def test_a_stray_kill_of_the_witness_hides_no_later_signal():
    with start(COUNTER) as process:
        assert process.stdout.readline() == "ready\n"
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        witness = children.read_text().split()[0]
        os.kill(int(witness), signal.SIGTERM)
        for _ in range(500):
            if witness not in children.read_text().split()[:1]:
                break
            time.sleep(0.01)
        time.sleep(1.5)
        process.terminate()
        time.sleep(0.2)
        process.send_signal(signal.SIGRTMIN)
        first = process.stdout.readline()
        process.send_signal(signal.SIGUSR2)
    assert first == f"{signal.SIGTERM:d}\n"


def test_the_command_does_not_outlive_a_kill():
    with start(COUNTER) as process:
        assert process.stdout.readline() == "ready\n"
        process.kill()
        assert process.stdout.read() == ""


def test_a_command_that_cannot_start_is_told_as_a_shell_would(tmp_path):
    (tmp_path / "text").touch()
    done = run(tmp_path, ["no-such-program"])
    assert done.returncode == 127 and "cannot run 'no-such-program'" in done.stderr
    assert run(tmp_path, ["./text"]).returncode == 126


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "needs a command"),
        (["--limit", "8", "true"], "at least 2 MiB"),
        (["--limit", "", "true"], "it is empty"),
        (["--limit", "gpu=8G", "true"], "not host, cuda"),
        (["--limit", "cuda=8G,lots", "true"], "--limit: 'lots'"),
        (["--limit", "9" * 80, "true"], "too long"),
        (["--policy", "loose", "true"], "--policy"),
        (["--metrics", "host:0", "true"], "not a port"),
        (["--record", "-", "true"], "needs a file's name"),
        (["--record", "/no/such/folder/job", "true"], "cannot write"),
        (["--record", __file__, "true"], "is not a recording, and would be overwritten"),
        (["python3", "-uI", "train.py"], "python -I ignores"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(words, message):
    done = ullage("run", *words)
    assert done.returncode == 2 and message in done.stderr


def test_a_command_without_its_package_says_how_to_get_one(tmp_path):
    alone = shutil.copy(BUILD / "ullage", tmp_path)
    done = subprocess.run([alone, "run", "true"], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install" in done.stderr


def test_nothing_is_imported_for_the_script_and_its_own_sitecustomize_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mark = 'theirs'")
    script = """
        import sitecustomize, sys
        print(sitecustomize.mark, {"numpy", "torch", "ullage"} & set(sys.modules))
        print([path for path in sys.path if "_startup" in path])"""
    assert run(tmp_path, script, env={"PYTHONPATH": str(tmp_path)}).stdout == "theirs set()\n[]\n"


def test_a_hook_that_refuses_says_why_and_the_job_goes_on(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '1.4.0'")
    (tmp_path / "job.py").write_text("import torch; print('went on')")
    done = run(tmp_path, [sys.executable, "-B", "job.py"])
    assert (done.returncode, done.stdout) == (0, "went on\n") and "Traceback" not in done.stderr
    assert done.stderr.count("ullage: cannot put PyTorch on its allocator") == 2
    assert "1.4.0" in summary(tmp_path, [sys.executable, "-B", "job.py"])["notes"][0]
