"""Starts the `ivmc` command, also as `python -m ivmc`, and handles Ctrl-C around it."""

import atexit
import gc
import os
import signal

_INTERRUPTED = 130
_YOUNG_OBJECTS = 100_000  # between collections; at the default of 700, those take a tenth of a short command


def run() -> None:
    """Run the command. Before it starts and after it ends there is nothing to undo, so Ctrl-C exits at once."""
    original_handler = signal.getsignal(signal.SIGINT)
    exit_handler = _exit if callable(original_handler) else original_handler  # a background job keeps ignoring Ctrl-C
    signal.signal(signal.SIGINT, exit_handler)
    atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)  # a late Ctrl-C must not change the exit status
    atexit.register(gc.freeze)  # the last collections would walk every object, only to free memory that goes anyway
    gc.set_threshold(_YOUNG_OBJECTS)
    from ivmc.cli import main

    try:
        try:
            signal.signal(signal.SIGINT, original_handler)
            main(prog_name="ivmc")
        finally:
            signal.signal(signal.SIGINT, exit_handler)
    except KeyboardInterrupt:
        _exit()
    except SystemExit as ending:
        # If a KeyboardInterrupt has passed through `exec`, Python ends by the signal and not with this status.
        if ending.code == _INTERRUPTED:
            _exit()
        raise


def _exit(*_: object) -> None:
    os._exit(_INTERRUPTED)


if __name__ == "__main__":
    run()
