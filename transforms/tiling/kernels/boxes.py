from .copies import Box, copy, new_box

__all__ = ["Box", "copy", "new_box"]
