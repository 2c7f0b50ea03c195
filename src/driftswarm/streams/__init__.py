"""Reading a user's table as a stream of rows in the order of time."""
