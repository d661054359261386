"""Split live traffic between prompts, learn which wins, and catch silent drops in quality."""
