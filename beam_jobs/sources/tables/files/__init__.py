"""Reading a table file into columns, whatever those are for."""
