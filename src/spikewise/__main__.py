"""`python -m spikewise`, which is also how torchrun starts it."""

from spikewise.cli.app import main

if __name__ == "__main__":
    main(prog_name="spikewise")
