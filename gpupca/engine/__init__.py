"""Plans a job, loads its panels, and runs sweeps over them."""
