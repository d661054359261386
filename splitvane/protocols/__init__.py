"""What passes through the proxy, as plain functions of bytes. Nothing here does I/O.

`api` is the contract that the adapters `chat`, `responses`, `messages` and `agent` meet, and `apis` picks one by path.
`request` changes a request through its adapter, and `outbound` addresses it. `reading` follows a reply through
`codings` and `sse` into its adapter, and joins both sides into a transcript. The adapters share `body` and `values` for
JSON, `prompt` for the system prompt and `history` for the conversation. `feedback` is what callers post.
"""
