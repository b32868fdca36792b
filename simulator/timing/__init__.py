"""The time that cores, caches and memories take."""
