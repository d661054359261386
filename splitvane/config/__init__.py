"""`splitvane.toml`. `loading` reads it into `root.Config`; each other file holds the models of one subject."""
