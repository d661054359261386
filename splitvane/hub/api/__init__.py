"""The admin API: who may call it, how a route is declared, and its OpenAPI document."""
