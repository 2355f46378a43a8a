"""`python -m rlmf` is the same as `rlmf`."""

from rlmf.cli.main import main

if __name__ == "__main__":
    main()
