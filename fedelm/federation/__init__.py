"""The messages, and the two halves of the algorithm: the site's and the coordinator's."""
