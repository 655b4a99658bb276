"""`python -m consign_jax.main`, also installed as `consign`."""

import signal
import sys
from collections.abc import Sequence

from consign_jax.cli.arguments import parse_arguments
from consign_jax.errors import Interrupted, UserError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    # Imported here, so that --help and mistyped flags are answered at once.
    from consign_jax.cli.commands import run

    try:
        return run(arguments)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except Interrupted as interruption:
        return 128 + interruption.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
