"""The measures of `benchmark.py`. Each takes the data folder and a scratch folder, and yields lines."""
