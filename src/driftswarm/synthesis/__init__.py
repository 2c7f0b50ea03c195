"""Rules that weight the members' predictions into one."""
