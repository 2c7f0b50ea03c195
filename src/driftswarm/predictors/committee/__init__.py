"""The predictors of a replay as one pure predictor, whose members speak in turn."""
