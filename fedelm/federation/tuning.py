def tune(candidate, options, mass):
    return options.scale or 1.0, options.C or 1.0, 0.3 if options.lambda1 is None else options.lambda1
