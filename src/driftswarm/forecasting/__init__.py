"""Playing a stream as it grows: a forecaster, and what it stores."""
