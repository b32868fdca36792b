"""The `npu` hardware dialect and the passes down to it."""
