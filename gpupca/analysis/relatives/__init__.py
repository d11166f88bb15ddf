"""The relatives of PCA: one module for each method, and what they share."""
