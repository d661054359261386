"""Builds the one `Report`: `reporter` makes a pass from `summaries` and `notices`, and `prometheus` exports it."""
