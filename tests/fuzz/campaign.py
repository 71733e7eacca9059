"""Fuzzes each target for some minutes of CPU time. A campaign that is stopped can be resumed."""

import argparse
import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The longest input of each target.
TARGETS = {
    "pickle": 16384,
    "hlo": 16384,
    "csv": 2048,
    "settings": 4096,
    "messages": 8192,
    "sizes": 128,
    "recording": 4096,
    "json": 16384,
}
TURN_SECONDS = 120
# A target that has failed this often with one build of the fuzzer waits for the next.
PATIENCE = 5
INTERRUPTED = 72  # libFuzzer's exit status after Ctrl-C.


def last_number(pattern, text):
    return int(["0", *re.findall(pattern, text)][-1])


class Campaign:
    """Its folder has each target's seeds, corpus, findings and log, and a ledger of turns."""

    def __init__(self, fuzzer, folder, targets, seconds):
        self.fuzzer, self.folder, self.targets, self.seconds = fuzzer, folder, targets, seconds
        self.ledger = folder / "ledger.jsonl"
        self.running = set()
        self.interrupted = False
        self.lock = threading.Lock()

    def turns(self, target):
        lines = self.ledger.read_text().splitlines() if self.ledger.exists() else []
        return [turn for turn in map(json.loads, lines) if turn["target"] == target]

    def total(self, target, key):
        return sum(turn[key] for turn in self.turns(target))

    def failures(self, target):
        build = self.fuzzer.stat().st_mtime
        return sum(turn["failed"] for turn in self.turns(target) if turn["build"] == build)

    def choose(self):
        """Of the targets that have failed least, the one that has had the least time."""
        with self.lock:
            ranked = [
                (self.failures(target), self.total(target, "seconds"), target)
                for target in self.targets
                if target not in self.running and (self.folder / target / "seeds").is_dir()
            ]
            due = [entry for entry in ranked if entry[0] < PATIENCE and entry[1] < self.seconds]
            if self.interrupted or not due:
                return None
            self.running.add(min(due)[2])
            return min(due)[2]

    def command(self, target):
        home = self.folder / target
        for name in ("corpus", "findings"):
            (home / name).mkdir(exist_ok=True)
        options = {
            "artifact_prefix": f"{home}/findings/",
            "max_len": TARGETS[target],
            "malloc_limit_mb": 1024,
            "close_fd_mask": 3,
            "print_final_stats": 1,
            "timeout": 0,
            "report_slow_units": 10**6,
            "reload": 0,
        }
        if (home / "words").exists():
            options["dict"] = home / "words"
        flags = [f"-{name}={value}" for name, value in options.items()]
        return [self.fuzzer, *flags, home / "corpus", home / "seeds"]

    def take_turn(self, target):
        seconds = min(TURN_SECONDS, math.ceil(self.seconds - self.total(target, "seconds")))
        env = {**os.environ, "FUZZ_TARGET": target, "FUZZ_SECONDS": str(seconds)}
        turn = {"target": target, "build": self.fuzzer.stat().st_mtime}
        log = self.folder / target / f"turn-{len(self.turns(target))}.log"
        with log.open("w") as file:
            child = subprocess.Popen(
                self.command(target), env=env, stdin=subprocess.DEVNULL, stderr=file
            )
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        text = log.read_text(errors="replace")
        turn["seconds"] = usage.ru_utime + usage.ru_stime
        turn["inputs"] = last_number(r"number_of_executed_units: (\d+)", text)
        turn["edges"] = last_number(r" cov: (\d+)", text)
        turn["failed"] = child.returncode not in (0, INTERRUPTED)
        self.interrupted |= child.returncode == INTERRUPTED
        if turn["failed"]:
            print(f"{target} failed: see {log}", flush=True)
        with self.lock, self.ledger.open("a") as file:
            print(json.dumps(turn), file=file)
            self.running.remove(target)

    def work(self, _):
        while target := self.choose():
            self.take_turn(target)

    def report(self):
        print(f"{'target':10}{'CPU minutes':>12}{'inputs':>14}{'edges':>8}{'failures':>10}")
        for target in self.targets:
            edges = max((turn["edges"] for turn in self.turns(target)), default=0)
            print(
                f"{target:10}{self.total(target, 'seconds') / 60:12.1f}"
                f"{self.total(target, 'inputs'):14,}{edges:8,}{self.total(target, 'failed'):10}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzer", type=Path)
    parser.add_argument("folder", type=Path, help="where seeds.py has written")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--minutes", type=float, default=20, help="for each; 0 only reports")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()
    campaign = Campaign(given.fuzzer.resolve(), given.folder, given.targets, given.minutes * 60)
    signal.signal(signal.SIGINT, lambda *_: None)  # The fuzzers get it too, and end their turns.
    if given.minutes and all(
        campaign.total(target, "seconds") >= campaign.seconds for target in given.targets
    ):
        sys.exit(f"Nothing is due. Ask for more --minutes, or remove {campaign.ledger}.")
    with ThreadPoolExecutor(given.jobs) as pool:
        list(pool.map(campaign.work, range(given.jobs)))
    campaign.report()
    return any(map(campaign.failures, given.targets))


if __name__ == "__main__":
    sys.exit(main())
