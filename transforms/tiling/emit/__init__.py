"""The emitter: from a scheduled kernel to loops and tile ops."""
