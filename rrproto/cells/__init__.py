"""From the text of a table's cells to answers. Opening files is the command line's job."""
