"""python -m benchmarks [NAME ...]"""

import platform
import sys
from importlib import import_module

NAMES = (
    "stencils",
    "scaling",
    "schemes",
    "training",
    "equations",
    "media",
    "surveys",
    "gpu",
    "shocks",
    "shores",
    "ranges",
    "gallery",
    "apebench",
    "commands",
)

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"error: there is no benchmark {unknown.pop()}; choose from {', '.join(NAMES)}")
print(f"{platform.platform()}, Python {platform.python_version()}")
for name in sys.argv[1:] or NAMES:
    import_module(f"benchmarks.{name}").run_benchmark()
