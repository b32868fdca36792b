"""Executes `npu` programs: values, hazards and timing."""
