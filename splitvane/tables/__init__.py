"""Reads users' own files.

`table.read_table` takes the named columns of a CSV, TSV, JSON Lines or Parquet file as text, through `formats`. The
`Table` then turns a column into labels, `values` or `times`, naming the line of any cell that it cannot read.
`cells` is what those readers share, and `labels` finds people's labels in a table.
`files.json_lines` is for records with a shape of their own.
"""
