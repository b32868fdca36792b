"""Ways into the compiler from Python and from other tools."""
