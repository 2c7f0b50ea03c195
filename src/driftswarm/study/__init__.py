"""Monte Carlo studies: their files, sweeps, execution, statistics and storage."""
