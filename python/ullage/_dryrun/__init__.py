"""What runs inside the user's Python during `ullage dry-run`.

That Python need not have ullage, so site/sitecustomize.py loads this folder as a package of its
own, and nothing here imports from `ullage`. src/dryrun/protocol.h lists the variables that are
read, and src/dryrun/parts.h the report that is written.
"""
