"""What a study asks beside training: the cohort, honest scores, and what drives a model."""
