"""Writing, moving and removing. What was there before the run is never touched, and a checkpoint
never lands among the real files. Other new files are real, so that any program can read them."""

from __future__ import annotations

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable

from .overlay import BORROWED, Overlay, failure, is_folder, is_within, lineage

DIVERTED = (
    "Checkpoints and the like hold nothing real, so they went to a scratch folder and were dropped."
)
SPARED = "Files that were there before the run were left as they were; the script saw its changes."

_WEIGHTS = re.compile(r"\.(pt|pth|pt2|ckpt|safetensors|distcp|onnx|gguf)(\.tmp|\.part)?$")
# These may hold weights or figures, or tell a later run where to find them.
_COMPANIONS = re.compile(
    r"\.(bin|npy|npz|pkl|pickle|joblib|msgpack|index\.json)$|config\.json$"
    r"|^(\.metadata|latest|events\.out\.tfevents)|^trainer_state\.json$|_results\.json$"
    r"|^(tokenizer|vocab|special_tokens_map|added_tokens)\.json$|^(vocab|merges)\.txt$"
    r"|^chat_template\."
)
# PyTorch's own record of the memory is as true in a dry run as anywhere.
_SNAPSHOTS = re.compile(r"snapshot.*\.(pkl|pickle)$")
_FROM_TEMPORARY = re.compile(r"(.*/tmp\w{8}\.\w+)\.\w+")


def _holds_made_up(name: str) -> bool:
    return bool(_WEIGHTS.search(name) or _COMPANIONS.search(name)) and not _SNAPSHOTS.search(name)


class Changes(Overlay):
    def __init__(
        self, scratch: str, downloads: Callable[[], Iterable[str]], note: Callable[[str], None]
    ) -> None:
        super().__init__(scratch)
        self._downloads, self._note = downloads, note

    def _is_exempt(self, place: str) -> bool:
        return "/__pycache__/" in f"{place}/" or any(
            is_within(place, folder) for folder in ("/proc", self.scratch)
        )

    def _is_download(self, place: str) -> bool:
        """A cache may be set to a whole disk, so its name makes no older file free to change."""
        folders = map(os.path.realpath, self._downloads())
        return any(is_within(place, each) and not is_within(os.getcwd(), each) for each in folders)

    def _is_ours(self, place: str) -> bool:
        # A compiler names its output after the temporary file that it is given.
        derived = _FROM_TEMPORARY.fullmatch(place)
        return self._is_exempt(place) or any(
            self.is_marked("made", each) for each in (place, *(derived.groups() if derived else ()))
        )

    def _stays_real(self, place: str) -> bool:
        """Whether something that is no checkpoint may be put at the real path."""
        if self.locate(place) != place or self.is_marked("gone", place):
            return False
        if not os.path.isdir(os.path.dirname(place)):
            return False
        return not os.path.lexists(place) or self._is_ours(place)

    def _is_real_target(self, place: str, is_made_up: bool = False) -> bool:
        if self._is_exempt(place):
            return not is_made_up or is_within(place, self.scratch)
        is_made_up |= _holds_made_up(os.path.basename(place)) and not self._is_download(place)
        return not is_made_up and self._stays_real(place)

    def _claim(self, place: str) -> str:
        if not os.path.lexists(place) and not self._is_exempt(place):
            self.mark("made", place)
        return place

    def _room_for(self, place: str) -> str:
        """The path in the layer, with the folders above it made."""
        parent = self.locate(os.path.dirname(place))
        if not os.path.isdir(parent):
            raise failure(errno.ENOTDIR if os.path.exists(parent) else errno.ENOENT, place)
        if not os.access(parent, os.W_OK):
            raise failure(errno.EACCES, place)
        os.makedirs(os.path.dirname(self.upper(place)), exist_ok=True)
        return self.upper(place)

    def _clear_real(self, place: str) -> None:
        """Takes the real file or folder out of the run's sight. A folder is empty, to the run."""
        if not self.shows_real(place):
            return
        if self._is_ours(place):
            (os.rmdir if is_folder(place) else os.unlink)(place)
        else:
            self._room_for(place)
            self.mark("gone", place)
            self._note(SPARED)

    def _lift(self, place: str, to: str) -> None:
        """Moves what the run sees at the place to a path in the layer."""
        source = self.locate(place)
        if is_folder(source):
            os.makedirs(to, exist_ok=True)
            for name in self.names(place):
                self._lift(os.path.join(place, name), os.path.join(to, name))
        elif os.path.lexists(self.upper(place)):
            os.replace(self.upper(place), to)
        elif self._is_ours(place):
            shutil.move(place, to)
        else:
            os.symlink(BORROWED + place, to)
        self._clear_real(place)
        if is_folder(self.upper(place)) and to != self.upper(place):
            os.rmdir(self.upper(place))

    def _has_made_all_in(self, folder: str) -> bool:
        """Another program, such as a real run, may have put something there since."""
        made = set(self.marked("made"))
        return all(
            os.path.join(parent, name) in made
            for parent, folders, files in os.walk(folder)
            for name in folders + files
        )

    def _withdraw_folder(self, place: str) -> None:
        """A folder that was made for a checkpoint would pass for one, so it goes too."""
        here = self.place_of(".")
        for folder in reversed(list(lineage(os.path.dirname(place)))):
            is_new = self.is_marked("made", folder) and self.shows_real(folder)
            if is_new and not is_within(here, folder) and self._has_made_all_in(folder):
                return self._lift(folder, self.upper(folder))

    def _divert(self, place: str, is_weights: bool) -> str:
        upper = self._room_for(place)
        if is_weights or _WEIGHTS.search(place):
            self._withdraw_folder(place)
        if is_weights or _holds_made_up(os.path.basename(place)):
            self._note(DIVERTED)
        if self.shows_real(place) and not self._is_ours(place):
            self._note(SPARED)
        return upper

    def left_behind(self) -> list[str]:
        """The new files and folders that stay, but for those that only libraries look at."""
        here = os.getcwd()
        temporary = "/dev", tempfile.gettempdir()
        return [
            place.removeprefix(here + "/")
            for place in self.marked("made")
            if not self.is_marked("made", os.path.dirname(place))
            if os.path.lexists(place) and not self._is_download(place)
            if "/." not in place.removeprefix(here) and not place.endswith(".lock")
            if is_within(place, here) or not any(is_within(place, each) for each in temporary)
        ]

    def for_writing(self, place: str, keeps: bool = False, is_weights: bool = False) -> str:
        """The path to open instead. `keeps` asks for the present contents there."""
        source = self.locate(place)
        if os.path.exists(source) and not os.path.isfile(source):
            return source
        is_empty = not os.path.exists(source) or not os.path.getsize(source)
        if place.endswith(".lock") and source == place and is_empty:
            return self._claim(place)  # It must exclude programs outside the run too.
        if self._is_real_target(place, is_weights):
            return self._claim(place)
        upper = self._divert(place, is_weights)
        source = self.locate(place)
        if source != upper and os.path.exists(source):
            if os.path.islink(upper):
                os.unlink(upper)
            if keeps:
                shutil.copy(source, upper)
            else:
                os.close(os.open(upper, os.O_WRONLY | os.O_CREAT, 0o666))
            if self._is_ours(place) and not self._is_exempt(place):
                self._clear_real(place)
        return upper

    def for_creating(self, place: str, makes_folder: bool = False) -> str:
        """The path at which to make a folder or a link."""
        if self.exists(place):
            raise failure(errno.EEXIST, place)
        if self._stays_real(place) if makes_folder else self._is_real_target(place):
            return self._claim(place)
        return self._room_for(place)

    def for_link(self, target: str, place: str) -> str:
        """A real link must not lead to what only the run can see."""
        led_to = self.place_of(os.path.join(os.path.dirname(place), target))
        if self.locate(led_to) == led_to or self.exists(place):
            return self.for_creating(place)
        return self._room_for(place)

    def for_attributes(self, place: str) -> str | None:
        """The path whose times or permissions to change. None if they are not the run's."""
        source = self.locate(place)
        is_free = is_within(source, self.scratch) or self._is_ours(source)
        return source if is_free or not os.path.lexists(source) else None

    def remove(self, place: str, expects_folder: bool) -> None:
        if not self.exists(place):
            raise failure(errno.ENOENT, place)
        if is_folder(self.locate(place)) != expects_folder:
            raise failure(errno.ENOTDIR if expects_folder else errno.EISDIR, place)
        if expects_folder and self.names(place):
            raise failure(errno.ENOTEMPTY, place)
        self._clear_real(place)
        if os.path.lexists(self.upper(place)):
            (os.rmdir if expects_folder else os.unlink)(self.upper(place))

    def move(self, place: str, to: str) -> None:
        if not self.exists(place):
            raise failure(errno.ENOENT, place)
        if is_within(to, place):
            if to != place:
                raise failure(errno.EINVAL, place)
            return
        is_plain = self._is_ours(place) and not os.path.lexists(self.upper(place))
        if is_plain and self._is_real_target(to) and not os.path.lexists(self.upper(to)):
            return os.replace(place, self._claim(to))
        upper = self._divert(to, False)
        if self.exists(to):
            self.remove(to, is_folder(self.locate(place)))
        self._lift(place, upper)

    def link(self, place: str, to: str) -> None:
        """A second name for a real file would be a way to write to it, so this is a copy."""
        source = self.locate(place)
        if source == place and self._is_ours(place) and self._is_real_target(to):
            return os.link(place, self._claim(to))
        if self.exists(to):
            raise failure(errno.EEXIST, to)
        if is_within(source, self.scratch):
            os.link(source, self._room_for(to))
        else:
            shutil.copy(source, self._room_for(to))
