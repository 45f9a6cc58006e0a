"""Times every door, small and large, beside the peers, and writes the tables of docs/speed.md.

usage: scripts/run --dev python benchmarks/speed.py [TABLE...]
"""

import commands
import rounds
import rules
import whole_job
from reporting import report

TABLES = {
    "whole-job": whole_job.table,
    "rounds": rounds.table,
    "rules": rules.table,
    "commands": commands.table,
}

if __name__ == "__main__":
    report("speed.md", TABLES, __doc__)
