"""A backend's events: recorded, folded in the store, and sealed once their period is over."""
