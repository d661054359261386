"""splitvane beside other proxies, against one mock model on loopback: `python -m benchmarks.peers`. Linux only.

`workloads` says what is sent and answered, `mock` answers it and `load` sends it. `contenders` installs and starts
each proxy, `measures` takes one figure at a time, and `tables` prints them.
"""
