"""The `flow` process. Collecting garbage during imports, and undoing them at exit, would slow a run by a third."""

import atexit
import gc
import os
import sys

# Imports make hundreds of thousands of objects that all stay.
_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000


def main() -> None:
    if sys.argv[1:2] not in (["api"], ["serve"]):
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # The thread that cuts the input would otherwise keep those that convert it waiting for 5 ms at a time.
    sys.setswitchinterval(0.0005)
    if sys.argv[1:2] in (["run"], ["replay"]):
        from flow_defs.cli.quick_start import scan_entry_points_once

        scan_entry_points_once()
    from flow_defs.cli.main import main as command

    try:
        command()
    except SystemExit as ending:
        atexit._run_exitfuncs()
        sys.stderr.flush()
        try:
            sys.stdout.flush()
        finally:
            os._exit(int(ending.code or 0))


if __name__ == "__main__":
    main()
