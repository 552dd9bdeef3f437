"""Messages and questions on the terminal."""

import sys


def print_progress(message: str) -> None:
    """Print a stage to stderr. Percentages overwrite each other, and appear only on a terminal."""
    if not message.endswith("%"):
        print(message, file=sys.stderr)
    elif sys.stderr.isatty():
        print(f"{message.rpartition(':')[2]:>6}", end="\r", file=sys.stderr, flush=True)


def print_warning(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def ask_confirmation(question: str) -> bool:
    """Return whether the user answers yes. Returns False without asking if stdin is not a terminal."""
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
