"""`splitvane.toml`. `loading` reads it into `root.Config`.

`base` is what every table shares, `conflicts` checks experiments against each other, `keys` and `secrets` look to the
environment, and `ports` opens its addresses. The other files hold the models of one subject each: `experiments`,
`templates`, `metrics`, `scorers`, `rubrics`, `probes`, `monitor`, `http`, `intake` and `storage`.
"""
