"""``engine="ode"``: the limit of SGD for a large dimension."""
