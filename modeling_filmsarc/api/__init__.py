"""The HTTP API of `filmsarc serve`."""
