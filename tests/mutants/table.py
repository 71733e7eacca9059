"""Reading table.txt, and putting one of its faults into a tree."""

from dataclasses import dataclass
from pathlib import Path

TABLE = Path(__file__).with_name("table.txt")


@dataclass(frozen=True)
class Mutant:
    path: str
    slip: str
    old: str
    new: str
    likeliest: str

    def apply_to(self, text):
        if (count := text.count(self.old)) != 1:
            raise LookupError(f"{TABLE.name}: `{self.old}` is in {self.path} {count} times")
        return text.replace(self.old, self.new)


def read():
    mutants = []
    for entry in TABLE.read_text().split("\n\n")[1:]:
        title, *lines = entry.splitlines()
        parts = {line[0]: line[2:] for line in lines}
        mutants.append(Mutant(*title.split(": ", 1), parts["-"], parts["+"], parts["?"]))
    return mutants
