"""What chips are made of, the parts that are sold, and the rules of their instructions."""
