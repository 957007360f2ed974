"""One file a command: flags in, one call, printing out. `filmsarc_command.py` lists them."""
