"""What a dry run does with files. None of this needs PyTorch."""

import json
import os
import stat
import subprocess
import sys
import textwrap

import pytest

from dry_runs import contents
from helpers import ROOT

GLUE = ROOT / "python/ullage/_startup"


@pytest.fixture
def home(tmp_path):
    folder = tmp_path / "home"
    (folder / "old/deep").mkdir(parents=True)
    for name in "model.pt", "log.txt", "old/a.txt", "old/deep/b.txt":
        (folder / name).write_text(f"real {name}")
    (folder / "link").symlink_to("log.txt")
    (folder / "door").symlink_to("old")
    return folder


def run(folder, script, guarded=True, **settings):
    """Starts Python as the command does. Returns what it prints."""
    environment = {**os.environ, **settings}
    if guarded:
        scratch = folder.parent / f"scratch-{len(os.listdir(folder.parent))}"
        scratch.mkdir()
        environment |= {"ULLAGE_DRY_RUN": str(scratch), "PYTHONPATH": str(GLUE / "site")}
    prelude = "import glob, os, shutil, subprocess, sys, tempfile\nfrom pathlib import Path\n"
    command = [sys.executable, "-B", "-c", prelude + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=folder, env=environment, text=True, capture_output=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "script",
    [
        "open('log.txt', 'w').write('x')",
        "open('log.txt', 'a').write('x'); assert open('log.txt').read() == 'real log.txtx'",
        "open('link', 'r+b').write(b'x'); assert open('log.txt').read() == 'xeal log.txt'",
        "Path('door/../model.pt').write_bytes(b'x'); assert os.path.getsize('model.pt') == 1",
        "os.truncate('model.pt', 2); assert open('model.pt').read() == 're'",
        "os.chmod('model.pt', 0); os.utime('model.pt', (1, 1))",
        "shutil.rmtree('old'); assert not glob.glob('old/*') and not os.path.exists('door')",
        "shutil.rmtree('old'); os.mkdir('old'); assert os.listdir('old') == []",
        "shutil.move('old', 'older'); open('older/a.txt', 'a').write('x')",
        "os.rename('model.pt', 'last'); open('last', 'w').write('x')",
        "os.link('log.txt', 'twin'); open('twin', 'w').write('x')",
        "open('next', 'w').write('x'); os.replace('next', 'log.txt')",
        "shutil.copy2('log.txt', 'model.pt')",
        "os.makedirs('run/7'); open('run/meta', 'w').close(); open('run/7/w.ckpt', 'w').close()",
        "open('new.pth', 'w').close(); os.symlink('new.pth', 'best'); open('best').close()",
        "open('old/adapter_config.json', 'w').close(); open('events.out.tfevents.1', 'w').close()",
        "subprocess.run([sys.executable, '-c', 'import os; os.remove(\"link\")'], check=True)\n"
        "assert not os.path.lexists('link')",
    ],
)
def test_the_script_sees_its_changes_and_the_real_files_do_not(home, script):
    before = contents(home)
    run(home, script)
    assert contents(home) == before


@pytest.mark.parametrize("cache", ["old", "."])
def test_older_files_are_safe_in_a_cache_and_under_a_locks_name(home, cache):
    (home / "uv.lock").write_text("real")
    before = contents(home)
    script = "open('old/a.txt', 'w').close(); shutil.rmtree('old'); open('uv.lock', 'w').close()"
    run(home, script + "; open('w.pt', 'w').close()", HF_DATASETS_CACHE=str(home / cache))
    assert contents(home) == before


def test_libraries_that_open_files_themselves_spare_older_ones(home):
    """The module stands for h5py: its posix.open() is unseen, as C's is."""
    (home / "h5py.py").write_text(
        "import posix\nclass File:\n def __init__(self, name, mode='r'):\n"
        "  flags = {'r': 0, 'w': posix.O_RDWR | posix.O_TRUNC, 'a': posix.O_RDWR}[mode]\n"
        "  self.number = posix.open(name, flags)\n"
    )
    before = contents(home)
    script = """
        from h5py import File
        os.write(File("log.txt", mode="a").number, b"x")
        os.write(File("model.pt", "w").number, b"y")
        print(os.read(File("log.txt").number, 4), os.read(File("model.pt").number, 4))
    """
    assert run(home, script) == "b'xeal' b'y'\n" and contents(home) == before


def test_a_data_sets_cache_is_read_but_not_added_to(home):
    (home / "datasets").mkdir()
    (home / "datasets/arrow_dataset.py").write_text(
        "class Dataset:\n def _get_cache_file_path(self, key): return f'old/cache-{key}.arrow'"
    )
    (home / "old/cache-a_00000_of_00002.arrow").touch()
    script = """
        from datasets.arrow_dataset import Dataset
        print(*map(Dataset()._get_cache_file_path, "ab"))
    """
    known, new = run(home, script).split()
    assert known == "old/cache-a.arrow" and "/scratch-" in new


def test_what_another_program_puts_in_a_new_folder_stays(home):
    script = "os.makedirs('runs/7'); os.system('mv model.pt runs'); Path('runs/7/w.pt').touch()"
    run(home, script)
    assert os.listdir(home / "runs") == ["model.pt"]


def test_other_new_files_are_real(home):
    script = """
        os.makedirs("plots/a"); open("plots/a/x", "w").write("1"); open("plots/a/x", "a").write("2")
        os.rename("plots/a/x", "plots/memory_snapshot.pickle"); os.rmdir("plots/a")
        os.chmod("plots", 0o700)
        print(subprocess.check_output(["cat", "plots/memory_snapshot.pickle"], text=True))
        with tempfile.TemporaryDirectory(dir=".") as folder, tempfile.TemporaryFile(dir=".") as f:
            Path(folder, "x").touch(), f.write(b"x")
        open(os.devnull, "w").write("x"), open("/dev/stdout", "w").write("out")
        os.makedirs("hf/hub"); open("hf/hub/model.safetensors", "w").write("downloaded")
    """
    before = set(contents(home))
    assert sorted(run(home, script, HF_HOME=str(home / "hf")).split()) in (["12", "out"], ["out12"])
    new = {"plots", "plots/memory_snapshot.pickle", "hf", "hf/hub", "hf/hub/model.safetensors"}
    assert set(contents(home)) == before | new
    assert stat.S_IMODE((home / "plots").stat().st_mode) == 0o700


RANDOM_CHANGES = """
    import random
    random.seed({seed})
    names = ["model.pt", "log.txt", "link", "door", "old", "deep", "a.txt", "new", "new.pt"]

    def path():
        folders = random.choices(["old", "new", "door", "deep"], k=random.choice([0, 0, 1, 1, 2]))
        return "/".join([*folders, random.choice(names)])

    def write(mode):
        with open(path(), mode) as file:
            file.write(str(random.random()))

    def tree():
        for folder, folders, files in sorted(os.walk(".")):
            for name in sorted(folders + files):
                each = Path(folder, name)
                yield str(each), each.is_symlink(), each.is_file() and each.read_text()

    changes = [
        *(lambda mode=mode: write(mode) for mode in ("w", "a", "x", "r+")),
        *(lambda f=f: f(path()) for f in (os.mkdir, os.remove, os.rmdir, shutil.rmtree)),
        *(lambda f=f: f(path(), path()) for f in (os.replace, os.rename, shutil.copyfile)),
        lambda: os.symlink(random.choice(names), path()),
    ]
    for turn in range(250):
        change = random.randrange(len(changes))
        try:
            changes[change]()
        except OSError:
            print(turn, change, "fails")
        if turn % 25 == 24:
            print(turn, list(tree()))
"""


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_look_as_they_would_for_real(home, seed):
    twin = home.with_name("twin")
    subprocess.run(["cp", "-a", home, twin], check=True)
    before = contents(home)
    script = RANDOM_CHANGES.format(seed=seed)
    for seen, real in zip(
        *(run(f, script, f is home).splitlines() for f in (home, twin)), strict=True
    ):
        assert seen == real
    assert before.items() <= contents(home).items()
    assert not [
        name
        for name in contents(home)
        if name.endswith("new.pt") and (home / name).is_file() and not (home / name).is_symlink()
    ]


def test_an_error_names_the_scripts_own_path(home):
    script = """
        os.remove("model.pt")
        try:
            open("model.pt")
        except FileNotFoundError as error:
            print(error.filename)
    """
    assert run(home, script) == "model.pt\n"


def test_caches_and_trackers_cannot_be_set_back(home):
    script = """
        import json
        os.environ["TRITON_CACHE_DIR"] = "mine"
        os.environ.update(WANDB_MODE="online", MLFLOW_RUN_ID="7", OTHER="kept")
        print(json.dumps(dict(os.environ)))
    """
    seen = json.loads(run(home, script, TORCHINDUCTOR_CACHE_DIR="mine", MLFLOW_RUN_ID="7"))
    for name in "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "MLFLOW_TRACKING_URI":
        assert seen["ULLAGE_DRY_RUN"] in seen[name]
    assert (seen["WANDB_MODE"], seen["OTHER"]) == ("disabled", "kept")
    assert "MLFLOW_RUN_ID" not in seen
