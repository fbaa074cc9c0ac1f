"""From raw scores to one scale across contexts, and from that scale to a threshold."""
