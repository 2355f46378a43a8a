"""Each way of storing a table, to rows. Only `rlmf.data.table` chooses among them."""
