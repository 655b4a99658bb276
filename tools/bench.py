"""Times consign_jax beside its baselines, or estimates its steps for a card. docs/performance.md explains the rows.

python tools/bench.py [--quick] [--only ROW ...] [--json] [--out FILE]
python tools/bench.py --compile-for CARD [--cards N] [--only ROW ...] [--hlo DIR] [--json] [--out FILE]
"""

import argparse
import functools
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.cards import CARDS
from benchmarks.estimates import estimate_line, estimated_row
from benchmarks.processes import Failed
from benchmarks.timings import ROWS, STEPS, Timings, timing_line
from consign_jax.files.atomic import write_json

_COMPILED_ROWS = (*STEPS, "inference")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="few frames and an eager baseline: minutes on a CPU")
    parser.add_argument("--only", nargs="+", action="extend", choices=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--json", action="store_true", help="print one JSON object at the end")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write that object here after every row")
    parser.add_argument("--minutes", type=float, default=7.5, help="the most for a timed row, or 0 (default: 7.5)")
    parser.add_argument("--compile-for", choices=CARDS, metavar="CARD", help=f"estimate for one of {', '.join(CARDS)}")
    parser.add_argument("--cards", type=int, default=1, metavar="N", help="how many such cards share the batch")
    parser.add_argument("--hlo", metavar="DIR", help="gets each compiled program's text, as ROW.hlo")
    arguments = parser.parse_args()
    if arguments.compile_for and (arguments.quick or set(arguments.only or ()) - set(_COMPILED_ROWS)):
        parser.error(f"--compile-for takes the paper's batch, and the rows {', '.join(_COMPILED_ROWS)}")
    if not arguments.compile_for and (arguments.hlo or arguments.cards != 1):
        parser.error("--hlo and --cards go with --compile-for")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    card, rows = arguments.compile_for, []
    with tempfile.TemporaryDirectory() as cache:
        timings = Timings(arguments.quick, cache, arguments.minutes or None)
        estimate = functools.partial(estimated_row, card, cache=cache, cards=arguments.cards, hlo=arguments.hlo)
        find, describe, names = (estimate, estimate_line, _COMPILED_ROWS) if card else (timings.row, timing_line, ROWS)
        for name in arguments.only or names:
            try:
                rows.append({"name": name, **find(name)})
                line = describe(rows[-1])
            except Failed as error:
                rows.append({"name": name, "error": str(error)})
                line = f"failed: {error}"
            print(f"{name:18} {line}", file=sys.stderr if arguments.json else sys.stdout, flush=True)
            results: dict[str, Any] = {"device": card or timings.device, "estimate": bool(card), "rows": rows}
            if arguments.out:
                write_json(arguments.out, results)
    note = ", which is not here: these are estimates, not measurements" * bool(card)
    print(json.dumps(results) if arguments.json else f"device: {results['device']}{note}")
    return any("error" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main())
