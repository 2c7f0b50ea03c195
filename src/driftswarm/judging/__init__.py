"""What a replay makes of its predictions: losses, a verdict and change points."""
