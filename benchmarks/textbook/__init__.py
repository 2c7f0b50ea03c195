"""Each method as its textbook gives it, in plain JAX. None of it uses the library."""
