"""PTO-ISA C++."""
