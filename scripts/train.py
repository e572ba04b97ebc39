"""Run the `lvcnet-train` command from a checkout. Pass --help for the options."""

from lvcnet.cli.train import main

if __name__ == "__main__":
    main()
