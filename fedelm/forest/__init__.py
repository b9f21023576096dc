"""Boosted trees that grow from sums. Arrays in, arrays out.

`binning` and `predictor` are what a model keeps. `histogram` is a site's half of the growth, `splitting` and
`grower` are the coordinator's, and `steps` is what passes between them.
"""
