"""PyTorch models as tensor graphs. Only `entry` imports without PyTorch."""
