"""The lazy Field: what to analyse, and the invertible steps that prepare it."""
