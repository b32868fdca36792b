"""What reaches into xDSL's internals, or makes up for what xDSL lacks."""
