"""`python -m neat_gym` is the `neat-gym` command."""

from neat_gym.cli import main

if __name__ == "__main__":
    main()
