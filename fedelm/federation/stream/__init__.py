"""Following rows that keep arriving.

An update is the ordinary rounds, started from the last Z, on statistics into which the sites have folded
their new rows:

    Poll, until enough sites are ready;  Describe, for late classes;  Fold;  Prepare, Start, Step...;  Deliver

The first training is update 0. It tunes on a snapshot, and then folds that snapshot into empty statistics.
"""
