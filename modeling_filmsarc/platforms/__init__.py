"""Reading the exports of social platforms."""
