"""Makes the plan: `controller` joins the config (`reload`) with operators' actions on each run (`runs`)."""
