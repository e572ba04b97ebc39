"""Run the `lvcnet-export` command from a checkout. Pass --help for the options."""

from lvcnet.cli.export import main

if __name__ == "__main__":
    main()
