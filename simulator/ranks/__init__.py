"""Several chips: their tasks, the signals between them, and the hazards across them."""
