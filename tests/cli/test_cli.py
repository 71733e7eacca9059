import contextlib
import json
import os
import pty
import shutil
import subprocess
import time

import pytest

from helpers import BUILD, DEMO, ROOT, replay, ullage


def test_both_policies_stand_side_by_side():
    done = ullage("replay", DEMO)
    rows = [line.split() for line in done.stdout.splitlines()]
    assert (done.returncode, done.stderr) == (0, "")
    assert ["recorded", "torch", "tight"] in rows
    assert ["Fits", "no", "no", "yes"] in rows
    assert ullage("replay", DEMO, "--capacity", "t4").returncode == 1


def test_one_policy_shows_every_counter():
    done = ullage("replay", DEMO, "--policy", "torch")
    assert done.returncode == 1
    assert "Inactive split memory" in done.stdout


def test_the_json_side_by_side_holds_what_each_policy_alone_does():
    both = json.loads(ullage("replay", DEMO, "--json").stdout)
    for name, result in both["policies"].items():
        alone = replay(DEMO, policy=name)
        assert result == {key: alone[key] for key in result}
        assert (alone["schema"], alone["recorded"]) == (1, both["recorded"])
        assert len(alone["stats"]) == 122


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "usage: ullage COMMAND"),
        (["play"], "'play' is not a command"),
        (["replay"], "replay needs a FILE, or - for standard input"),
        (["replay", DEMO, DEMO], "takes one file, not 2"),
        (["replay", "missing.pickle"], "missing.pickle cannot be opened: No such file"),
        (["replay", ROOT], "Is a directory"),
        (["replay", DEMO, "--policy", "best"], "--policy: 'best' is neither torch nor tight"),
        (["replay", DEMO, "--capacity", "24"], "write it like 24GiB"),
        (["replay", DEMO, "--capacity"], "'--capacity' needs a value"),
        (["replay", DEMO, "--device", "-1"], "'-1' is not a device's number"),
        (["replay", DEMO, "--conf", "max_split_size_mb=64"], "is not KEY:VALUE"),
        (["replay", DEMO, "-json"], "'-j' is not an option"),
        (["replay", DEMO, "--json", "-xy"], "'-x' is not an option"),
        (["replay", DEMO, "--fast"], "'--fast' is not an option of replay (see"),
        (["replay", DEMO, "--" + "long" * 999], "is not an option of replay (see"),
        (["replay", DEMO, "--json=1"], "'--json' takes no value"),
        (["replay", DEMO, "--c", "1"], "'--c' may be --conf or --capacity (see"),
        (["replay", DEMO, "--capcity=1"], "of replay; did you mean --capacity?"),
        (["replay", DEMO, "--policy", "tihgt"], "nor tight; did you mean tight?"),
        (["replay", DEMO, "--capacity", "h10"], "; did you mean h100?"),
        (["plan", "-", "--batch-size", "2"], "did you mean --batch?"),
        (["plan", "-", "--seq_len", "2"], "did you mean --seq-len?"),
        (["plan", DEMO], "a snapshot is for `ullage explain`"),
        (["explain", DEMO, "--html", "-"], "--html: give a file's name"),
        (["explain", DEMO, "--html", ROOT], "Is a directory"),
        (["diff", DEMO], "diff takes two files, not 1"),
        (["expalin"], "did you mean explain? (see ullage --help)"),
        (["help", "DryRun"], "did you mean dry-run?"),
        (["version"], "did you mean --version?"),
        (["frobnicate"], "'frobnicate' is not a command (see"),
        ([DEMO], f"did you mean ullage explain {DEMO}?"),
        (["--verison"], "did you mean --version? (see ullage --help)"),
        (["--completion", "csh"], "'csh' is not one of bash, zsh, fish"),
    ],
)
def test_bad_usage_says_what_is_wrong(arguments, complaint):
    done = ullage(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


@pytest.mark.parametrize(
    "text", ['{"model_type": "llama"}', "HloModule m\n", "id,lower,upper,size\n"]
)
def test_a_file_for_plan_is_sent_there(tmp_path, text):
    (tmp_path / "file").write_text(text)
    for command in ["explain"], ["replay"], []:
        assert "ullage plan" in ullage(*command, tmp_path / "file").stderr
    (tmp_path / "file").write_text("a: 1\n")
    assert "To record a history" in ullage("explain", tmp_path / "file").stderr


@pytest.mark.parametrize("command", [["run"], ["dry-run", "--gpu", "t4"]])
def test_a_script_without_its_python_is_told_so(tmp_path, command):
    (tmp_path / "train.py").touch()
    line = [BUILD / "ullage", *command, "train.py"]
    done = subprocess.run(line, cwd=tmp_path, text=True, capture_output=True)
    assert done.returncode > 1 and "write -- python train.py" in done.stderr


def test_a_device_may_have_pytorchs_name():
    assert replay(DEMO, "--device", "cuda:0")["device"] == 0


def test_help_and_version_go_to_standard_output():
    assert "replay" in ullage("--help").stdout
    assert "--min-capacity" in ullage("replay", "--help").stdout
    assert ullage("--version").stdout.startswith("ullage 0.")


def test_an_odd_file_name_stays_text(tmp_path):
    path = tmp_path / os.fsdecode(b'"\\\x1b[2J\n\xff\xc3\xa9%s')
    shutil.copy(DEMO, path)
    assert replay(path)["file"].endswith('"\\\x1b[2J\n\ufffd\xe9%s')
    assert '"\\\\x1b[2J\\x0a\\xff\xe9%s: device 0' in ullage("replay", path).stdout
    assert "\x1b" not in ullage("replay", f"{path}.missing").stderr


def test_output_that_cannot_be_written_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [BUILD / "ullage", "replay", DEMO], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 2
    assert b"cannot write the output" in done.stderr


def test_slow_input_shows_progress_on_a_terminal_and_clears_it():
    screen, terminal = pty.openpty()
    command = [BUILD / "ullage", "replay", "-"]
    data = DEMO.read_bytes()
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=terminal
    ) as job:
        job.stdin.write(data[:-1000])  # More than a pipe holds, so the job has started.
        job.stdin.flush()
        time.sleep(0.5)
        job.communicate(data[-1000:])
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as output:
        while piece := output.read(4096):  # A closed terminal ends with an error.
            shown += piece
    assert shown.startswith(b"\rreading: ")
    assert shown.endswith(b"\r\x1b[K")
