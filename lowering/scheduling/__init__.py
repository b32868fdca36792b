"""Software pipelining and instruction order within a leaf."""
