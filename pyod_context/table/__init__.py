"""From a user's table to arrays. Fitting and serving share this layer."""
