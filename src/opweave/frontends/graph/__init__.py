"""Running the named graph that frontends share: the table of ops, scheduling, calls and loops."""
