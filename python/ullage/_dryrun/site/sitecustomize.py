"""Starts the dry run in each Python of the command, then gives way to the user's own module."""

import importlib.machinery
import importlib.util
import os
import sys

PACKAGE = "_ullage_dryrun"


def _load(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start(here: str) -> None:
    package = os.path.join(os.path.dirname(here), "__init__.py")
    _load(importlib.util.spec_from_file_location(PACKAGE, package))
    importlib.import_module(PACKAGE + ".session").start()


def _main() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != here]
    try:
        if os.path.isdir(os.environ.get("ULLAGE_DRY_RUN", "")):
            _start(here)
    except Exception as error:
        # Python would only warn, and run the script unguarded.
        version = sys.version.split()[0]
        print(f"ullage: cannot start a dry run in Python {version}: {error!r}", file=sys.stderr)
        os._exit(2)
    _load(importlib.machinery.PathFinder.find_spec("sitecustomize"))


_main()
