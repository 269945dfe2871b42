"""Every timing beside one run of the yardstick: `python benchmarks/speed.py [SUBJECT ...]`.

Run it on an idle machine.
"""

from importlib import import_module

import harness

SUBJECTS = ("pde", "methods", "bounds", "control", "fbsde", "markets", "learning")


if __name__ == "__main__":
    harness.yardstick()
    harness.main(**{subject: import_module(subject).speed for subject in SUBJECTS})
