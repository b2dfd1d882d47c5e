"""`python -m avfeed` is the `avfeed` command."""

from avfeed._cli.main import main

if __name__ == "__main__":
    main()
