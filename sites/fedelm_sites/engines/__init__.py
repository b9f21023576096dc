"""The engines that carry requests to the sites and replies back."""
