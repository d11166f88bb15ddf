"""Files and arrays as one kind of thing: a variable with axes, from which boxes are read."""
