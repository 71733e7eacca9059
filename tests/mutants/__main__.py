"""Puts each fault of table.txt into a copy of the tree, and looks for a C test that fails."""

import argparse
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from . import table

ROOT = Path(__file__).resolve().parents[2]
ELSEWHERE = {"alloc": ["test_mistakes", "test_drivers", "test_faults"], "plan": ["test_faults"]}
SLOW = ["test_properties", "test_crowd"]
QUICK = ["-DCMAKE_EXE_LINKER_FLAGS=-s", *(["-GNinja"] if shutil.which("ninja") else [])]
SECONDS = 120  # A test that hangs has failed.


def copy_tree(tree):
    """Files that have not changed keep their times, so a second run builds little."""
    for name in ["cmake", "examples", "include", "src", "tests", "python", "docs"]:
        shutil.rmtree(tree / name, ignore_errors=True)
        shutil.copytree(ROOT / name, tree / name)
    for file in ROOT.iterdir():
        if file.is_file() and not file.name.startswith("."):
            shutil.copy2(file, tree)


def must(*command):
    done = subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        sys.exit(f"{done.stdout}\nThat is no catch: it does not build.")


def limit():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS // 4, SECONDS // 4))


def fails(build, test):
    must("cmake", "--build", build, "-j", str(os.cpu_count()), "--target", test)
    try:
        done = subprocess.run(
            [build / test],
            cwd=build,
            env=os.environ | {"CMOCKA_TEST_ABORT": "1"},
            capture_output=True,
            timeout=SECONDS,
            preexec_fn=limit,
        )
    except subprocess.TimeoutExpired:
        return True
    return done.returncode != 0


def tests_for(tree, mutant):
    """The likeliest, then the tests of the file's folder, then those of others that reach it."""
    folder = Path(mutant.path).parts[1]
    beside = sorted(file.stem for file in tree.glob(f"tests/{folder}/test_*.c"))
    names = [mutant.likeliest, *sorted(beside, key=SLOW.__contains__), *ELSEWHERE[folder]]
    return list(dict.fromkeys(names))


def find_catcher(tree, mutant):
    file = tree / mutant.path
    sound = file.read_text()
    file.write_text(mutant.apply_to(sound))
    try:
        tests = tests_for(tree, mutant)
        return next((test for test in tests if fails(tree / "build", test)), None)
    finally:
        file.write_text(sound)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="where the copy goes")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="for CMake")
    options = parser.parse_args()
    tree = options.tree.resolve()
    only = os.environ.get("ONLY", "")
    mutants = [each for each in table.read() if only in f"{each.path}: {each.slip}"]
    if not mutants:
        sys.exit(f"no fault's file or name has {only!r} in it")
    copy_tree(tree)
    for mutant in table.read():
        mutant.apply_to((tree / mutant.path).read_text())
        (tree / mutant.path).touch()  # The last run may have left its object.
    must("cmake", "-S", tree, "-B", tree / "build", *QUICK, *options.flags)
    must("cmake", "--build", tree / "build", "--target", "standins")

    catchers = []
    for mutant in mutants:
        catchers.append(find_catcher(tree, mutant))
        print(f"{catchers[-1] or 'SURVIVED':16} {mutant.path}: {mutant.slip}", flush=True)
    for test in sorted(set(filter(None, catchers))):
        if fails(tree / "build", test):
            sys.exit(f"That proves nothing: {test} fails without any fault.")
    print(f"{len(mutants) - catchers.count(None)} of {len(mutants)} faults were caught.")
    return None in catchers


sys.exit(main())
