"""A module as something to call: its parameters, weights, inputs and chip."""
