"""Training, describing and scoring from noisy totals. Nothing here can weaken a site's guarantee."""
