"""The web app of `filmsarc app`, and of a Space."""
