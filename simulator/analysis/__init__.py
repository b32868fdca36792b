"""What a recorded timeline says about a run, as data. docs/reports.md defines each figure."""
