"""Reproduce a paper's results: `python scripts/reproduce.py paper=slp_lvc` or `paper=plc`.

docs/reproduction.md lists the options and the results.
"""

from reproduction.job import main

if __name__ == "__main__":
    main()
