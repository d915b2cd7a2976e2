"""One file a method, with their paths, solvers, transport and potentials."""
