"""Where posts come from: the benchmark, users' tables, the Hub and the synthetic demo."""
