"""`Load`, `Store` and `AtomicAdd`: from a request, to a plan, to the accesses."""
