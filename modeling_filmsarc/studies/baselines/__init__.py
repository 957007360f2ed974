"""The baselines of the paper's table 2, one in each file. They are for studies, and are not saved."""
