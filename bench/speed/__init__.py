"""`clwfbench speed`: us and PyPOTS's CSDI, timed side by side."""
