"""Steps that are linear maps of the cells: means, regridding, and removing a mean.

On complete data they commute with all that is done along time. So they are applied as the data are
read, and the engine sees only a source on the new cells, which is usually much smaller. Two things
do not commute, an earlier `standardize` and gaps that move, and `fitting` allows for both.
"""
