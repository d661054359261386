"""Makes the plan and hands it down.

`controller` joins the config (`reload`) with operators' actions on each run (`runs`). `publisher` gives the result to
workers, through the data folder and Redis, and `replicas` knows which workers serve it.
"""
