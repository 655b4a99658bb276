"""Times the CTC beam searches of other projects, and skips those that are not installed."""

import importlib.util
import json
import sys

from baselines import ctc_searches
from benchmarks import work

if __name__ == "__main__":
    results = {}
    for package in ("flashlight", "tensorflow"):
        if importlib.util.find_spec(package):
            results[package] = work.timed_search(getattr(ctc_searches, package))
        else:
            print(f"{package} is not installed, and is left out", file=sys.stderr)
    print(json.dumps(results))
    sys.exit(not results)
