"""Where data comes from: drift, inputs and noise."""
