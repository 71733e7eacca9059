"""How `ullage run` and `ullage dry-run` get into the user's Python.

That Python need not have ullage, so site/sitecustomize.py loads this folder and its neighbours
`_run` and `_dryrun` as parts of a package `_ullage`, without running ullage's own __init__.py.
"""
