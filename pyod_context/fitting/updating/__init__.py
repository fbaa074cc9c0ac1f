"""Update a fit: the statistics take every new row, and the model trains again on a sample."""
