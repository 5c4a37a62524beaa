import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` puts the current folder first, where someone's `numpy.py` would be run as NumPy.
    if sys.path[0] == str(Path.cwd()):
        sys.path.append(sys.path.pop(0))

    from simstudy.cli import main

    main()
