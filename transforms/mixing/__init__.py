"""Makes one mixed task of a loop over tiles that was written by hand."""
