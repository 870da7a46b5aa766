"""`python -m mulligan.condor.vacate ADDRESS SLOT...` ends those slots' claims.

It is a process of its own because the bindings take no deadline, and would double a guard's memory.
"""

import sys

import classad2
import htcondor2

if __name__ == "__main__":
    startd = htcondor2.Startd(classad2.ClassAd({"MyType": "Machine", "MyAddress": sys.argv[1]}))
    for slot in sys.argv[2:]:
        startd.vacateSlot(slot, htcondor2.VacateType.Fast)
