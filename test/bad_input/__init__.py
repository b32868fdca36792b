"""A mutation fuzzer for all that the commands parse. `python -m bad_input` is the long run."""
