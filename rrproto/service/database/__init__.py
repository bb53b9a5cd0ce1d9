"""A service's database, and the tables that both services have."""
