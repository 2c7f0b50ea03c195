"""What every component stands on: declared fields, their checks, random draws and sums."""
