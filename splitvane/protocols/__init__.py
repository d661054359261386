"""The APIs that pass through the proxy, as plain functions of bytes.

Each API has one adapter, which holds all that is particular to it: its paths, key, errors, requests and replies. `api`
is the contract that adapters meet, and `apis` lists them. `agent` is the adapter for any other HTTP service.

The rest works with any adapter. `request` applies an arm's changes, `identity` says who is calling, and `outbound` and
`signing` address the result. `reading` follows a reply through `codings` and `sse` or `frames` into a `reply` with its
`usage`, and makes the transcript. Adapters share `body` and `values` for JSON, `prompt` and `templates` for the system
prompt, and `history` for the conversation. `feedback` is what callers post. Only `signing` does any I/O.
`trace_context` reads W3C headers, and `repeats` says whether a request is safe to send again. `failures` reads
the message of a failed call.

The model adapters are `chat`, `responses`, `messages`, `gemini` and `converse`.
"""
