"""Commands and flags, as the program answers to them: `--ca[pacity] VALUE: word word`."""

import re

import commands
from helpers import ullage


def keeps(old, new):
    form = r"(\S+?)\[\S*\]( VALUE)?(?:, such as (.*))?"
    (was, took, words), (is_, takes, more) = (re.fullmatch(form, x).groups("") for x in (old, new))
    return was.startswith(is_) and took == takes and set(words.split()) <= set(more.split())


def means(command, start, flag, options):
    """Whether `start` is taken for `flag`, though other flags may begin so."""
    rivals = [other for other in options if other.startswith(start) and other != flag]
    if not rivals or start in options:
        return start not in rivals
    complaint = ullage(*command, f"{start}=/?/?").stderr
    return bool(re.match(rf"ullage: '?{flag}[:' ]", complaint))


def describe(command, flag, options):
    length = len(flag)
    while length > 3 and means(command, flag[: length - 1], flag, options):
        length -= 1
    start, value = flag[:length], ["1"] * bool(options[flag])
    complaint = ullage(*command, "--help", start, *value).stderr
    assert not re.search("not an option|may be|needs a value", complaint), complaint
    if not value:
        return f"{start}[{flag[length:]}]"
    words = re.findall(r"^(\S+)\t", ullage("--complete", *command, flag, "").stdout, re.MULTILINE)
    return f"{start}[{flag[length:]}] VALUE" + f", such as {' '.join(sorted(words))}" * bool(words)


def present():
    facts = {}
    for command in [], *([name] for name in commands.names()):
        options = commands.options(*command) | {"--help": ""}
        name = " ".join(["ullage", *command])
        assert ullage(*command, "-h").stdout.startswith("usage: ")
        facts |= {f"{name} {flag}": describe(command, flag, options) for flag in options}
    return facts
