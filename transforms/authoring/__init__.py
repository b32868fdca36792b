"""What `tilec.transforms` exports for writing, arranging and testing passes."""
