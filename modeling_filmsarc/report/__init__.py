"""From a scored table to the prevalence of sarcasm in it."""
