"""`python -m jointlm` is the `jointlm` command."""

from jointlm.cli import main

if __name__ == "__main__":
    main()
