"""`python -m consign_jax.main`, also installed as `consign`."""

import gc
import importlib
import signal
import sys
from collections.abc import Sequence

from consign_jax.cli.arguments import option_spellings, parse_arguments
from consign_jax.errors import Interrupted, UserError, memory_explained, options_spelled
from consign_jax.progress import show_log


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
        show_log()
        if files := getattr(arguments, "parts", None):
            importlib.import_module("consign_jax.config_file").load_parts(files)
        # Only the verb's own module loads, so that `score` starts at once and never imports JAX.
        module = importlib.import_module(f"consign_jax.cli.{arguments.module}")
        with memory_explained(), options_spelled(option_spellings(arguments)):
            return getattr(module, arguments.verb)(arguments) or 0
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except Interrupted as interruption:
        return 128 + interruption.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def run_as_program() -> None:
    """Runs `main` in a process that is ours, so that its garbage collector may be tuned."""
    # Importing JAX and tracing a model make millions of lasting objects, which frequent collections scan in vain.
    gc.set_threshold(100_000, 20, 20)
    status = main()
    # The interpreter would scan them all once more as it exits.
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run_as_program()
