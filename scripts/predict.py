"""Run the `lvcnet-predict` command from a checkout. Pass --help for the options."""

from lvcnet.cli.predict import main

if __name__ == "__main__":
    main()
